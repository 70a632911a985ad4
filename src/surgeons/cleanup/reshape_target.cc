#include "surgeons/cleanup/reshape_target.h"

#include <algorithm>

namespace graft::cleanup {

// The runtime divides by the other sizes to resolve -1, so that goes only with positive numbers.
std::optional<Ints> reshape_target(const Shape* from, const Shape& to) {
  const auto is_open = [](const Dim& size) { return !(size.value() > 0); };
  const bool has_one_open = std::ranges::count_if(to, is_open) == 1;
  Ints sizes;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (!is_open(to[axis])) {
      sizes.push_back(*to[axis].value());
    } else if (has_one_open) {
      sizes.push_back(-1);
    } else if (from && axis < from->size() && equal((*from)[axis], to[axis]) == Truth::yes) {
      sizes.push_back(0);
    } else {
      return std::nullopt;
    }
  }
  return sizes;
}

}  // namespace graft::cleanup
