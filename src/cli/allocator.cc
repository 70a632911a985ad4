#include "cli/allocator.h"

#include <new>

#include "platform/process.h"

#ifdef GRAFT_MIMALLOC
#include <mimalloc.h>

// mimalloc's own `new` aborts where it should throw.
void* operator new(size_t size) {
  if (void* memory = mi_malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new[](size_t size) { return operator new(size); }
void operator delete(void* memory) noexcept { mi_free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { mi_free(memory); }
void operator delete[](void* memory) noexcept { mi_free(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { mi_free(memory); }
#endif

namespace graft::cli {

void tune_allocator() {
#ifdef GRAFT_MIMALLOC
  mi_option_enable(mi_option_large_os_pages);
#else
  tune_system_allocator();
#endif
}

}  // namespace graft::cli
