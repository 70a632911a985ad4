#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analysis/analysis.h"

namespace graft::measure {

/// Cuts the main graph into stages that can be run one after another, so that only the weights of
/// one are in memory at a time. Nodes that work on constants alone belong to no stage: each stage
/// has a copy of those that it needs.
class Stages {
 public:
  using Values = std::unordered_set<const Value*>;

  /// Only what `wanted` needs is run. A stage also ends after `most_nodes`, where it can.
  Stages(Analysis& analysis, const Inputs& wanted, size_t most_nodes = SIZE_MAX);

  size_t size() const { return stages_.size(); }
  /// The share of all the weights that the stages before this one have.
  double share_before(size_t stage) const;

  /// Those of `wanted` that the stage gives. The first stage gives the model's inputs too.
  const Inputs& wanted_of(size_t stage) const { return stages_[stage].wanted; }
  /// What the stage computes for later ones.
  const Inputs& handed_on_by(size_t stage) const { return stages_[stage].handed_on; }
  /// What no later stage reads.
  const Inputs& finished_by(size_t stage) const { return stages_[stage].finished; }
  bool runs(size_t stage, const Node& node) const;

  /// The stage as a model that computes in float32. Its outputs are what it hands on and what is
  /// wanted of it. The constants in `replaceable` are inputs that have a default.
  std::unique_ptr<Model> model_of(size_t stage, const Values& replaceable = {}) const;

 private:
  struct Stage {
    std::vector<const Node*> nodes;
    Inputs wanted, handed_on, finished;
    double weights = 0;
  };

  bool varies(const Value* value) const;
  double weights_of(const Node& node) const;
  bool narrows(const Node& node) const;
  void cut(const std::vector<const Node*>& nodes, size_t most_nodes);
  void connect(const Inputs& wanted);

  Analysis& analysis_;
  /// The nodes that depend on the model's inputs.
  std::unordered_set<const Node*> varying_;
  std::unordered_map<const Node*, size_t> stage_of_;
  std::vector<Stage> stages_;
};

/// Makes all that the model holds or computes in float16 or bfloat16 float32, which every
/// operator of the CPU provider takes.
void widen_floats(Model& model);

}  // namespace graft::measure
