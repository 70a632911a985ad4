#pragma once

#include <string>
#include <vector>

#include "pipeline/plan.h"

namespace graft {

/// What `--strict` demands: that whatever was asked for changed something in some model.
class Strictness {
 public:
  void count(const Step& step, const SurgeonReport& report);
  /// Throws `Error` if the demand is not met.
  void enforce(const Target* target) const;
  /// The same for what a recipe demands, with or without the flag.
  void enforce_recipe() const;

 private:
  /// What a step came to over all models.
  struct Tally {
    const Step* step;
    std::string required_by = {};
    size_t applied = 0;
    std::string first_decline = {};
  };

  std::vector<Tally> tallies_;
};

}  // namespace graft
