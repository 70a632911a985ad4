#include "cli/allocator.h"

#include <new>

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
#elif defined(__GLIBC__)
#include <malloc.h>
#endif

namespace graft::cli {

void tune_allocator() {
#ifdef GRAFT_MIMALLOC
  mi_option_enable(mi_option_large_os_pages);
#elif defined(__GLIBC__)
  // Merging glibc's fast bins again and again costs more than they save.
  ::mallopt(M_MXFAST, 0);
#endif
}

}  // namespace graft::cli
