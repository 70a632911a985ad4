#include <algorithm>

#include "rewrite/engine.h"

namespace graft::surgeons {

#define GRAFT_SURGEON(factory) Surgeon factory();
#include "surgeons/cleanup/listed.inc"
#undef GRAFT_SURGEON

Surgeon simplify() {
  std::vector<Surgeon> parts = {remove_dead_code(),
                                sequence_to_split(),
                                remove_no_ops(),
                                fold_constants(),
                                simplify_shapes(),
                                eliminate_common_subexpressions(),
                                deduplicate_initializers()};
  Surgeon whole = {.name = "Simplify",
                   .summary =
                       "Makes the graph as small as exact rewrites into standard operators can, "
                       "for any runtime."};
  for (const Surgeon& part : parts) {
    whole.options.insert(whole.options.end(), part.options.begin(), part.options.end());
    for (const std::string& code : part.declines)
      if (std::ranges::count(whole.declines, code) == 0) whole.declines.push_back(code);
  }
  std::ranges::sort(whole.declines);
  whole.run = to_fixed_point(std::move(parts));
  return whole;
}

}  // namespace graft::surgeons
