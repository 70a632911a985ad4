#include "tensor/recipe.h"

#include <algorithm>

#include "tensor/digest.h"

namespace graft {

Recipe::Recipe(std::string operation, Sources sources)
    : operation_(std::move(operation)), sources_(std::move(sources)) {
  // A digest, since a formula would double in length with each recipe that uses a source twice.
  Digest digest;
  digest.add_field(operation_);
  for (const auto& source : sources_) {
    digest.add_field(source->identity());
    depth_ = std::max(depth_, source->depth() + 1);
  }
  identity_ = digest.hex();
}

}  // namespace graft
