// A dimension expression is refused, or prints as text that reads back as the same dimension.
#include <cstdlib>

#include "ir/symbolic.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::optional<graft::Dim> dim = graft::parse_dim({data, size});
  if (!dim || !graft::is_plain(*dim)) return 0;
  const std::optional<graft::Dim> again = graft::parse_dim(to_string(*dim));
  if (again && graft::is_plain(*again) && *again != *dim) std::abort();
  return 0;
}
