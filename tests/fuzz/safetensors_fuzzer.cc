// A header is refused, or each of its tensors lies within the data.
#include <cstdlib>

#include "graft/error.h"
#include "io/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  constexpr uint64_t kDataBytes = 4096;
  try {
    for (const auto& [name, entry] : graft::parse_safetensors_header({data, size}, kDataBytes)) {
      const graft::Tensor tensor(entry.dtype, entry.shape, nullptr);
      if (entry.offset > kDataBytes || tensor.byte_size() > kDataBytes - entry.offset) std::abort();
    }
  } catch (const graft::Error& error) {
    if (std::string_view(error.what()).empty()) std::abort();
  }
  return 0;
}
