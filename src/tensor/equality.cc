#include "tensor/equality.h"

#include <algorithm>

#include "tensor/storage.h"

namespace graft {

bool have_same_elements(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.size() != b.size()) return false;
  if (!is_readable(a) || !is_readable(b)) return content_digest(a) == content_digest(b);
  if (a.storage()->identity() == b.storage()->identity()) return true;
  // Unequal weights nearly always differ at once, which spares reading them.
  constexpr uint64_t kFirstBytes = 16;
  const uint64_t chunk = std::max(a.storage()->chunk_bytes(), b.storage()->chunk_bytes());
  std::string left, right;
  for (uint64_t done = 0; done < a.byte_size(); done += left.size()) {
    const uint64_t end = done == 0 ? kFirstBytes : (done / chunk + 1) * chunk;
    left.resize(std::min(end, a.byte_size()) - done);
    right.resize(left.size());
    a.storage()->read(done, left);
    b.storage()->read(done, right);
    if (left != right) return false;
  }
  return true;
}

}  // namespace graft
