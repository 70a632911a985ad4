#pragma once

#include <utility>
#include <vector>

#include "graft/observer.h"

namespace graft {

/// Notes how a site looks before a commit, which moves names, to tell afterwards what changed.
class ExampleRecorder {
 public:
  explicit ExampleRecorder(const StagedRewrite& rewrite);

  Example finish(const std::vector<Node*>& added) const;

 private:
  Analysis& analysis_;
  std::string site_;
  /// The nodes nearest to the replaced values, in graph order.
  std::vector<std::pair<const Node*, Example::Step>> nearby_;
};

}  // namespace graft
