#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graft/observer.h"

namespace graft {

/// The part of a graph that a rewrite changes, as it is and as it will be. It points into the
/// graph, and so holds only until the rewrite is committed.
struct Region {
  struct Side {
    /// In topological order.
    std::vector<const Node*> nodes;
    std::vector<const Value*> constants;
    std::vector<const Value*> outputs;
    /// Those of the region's inputs that only the other side's model has.
    std::vector<const Value*> absent_inputs;
    /// Corners of the constants, which stand in for them.
    std::unordered_map<const Value*, Tensor> samples;
  };

  /// Of either side: activations that were cut off, and inputs of the model.
  std::vector<const Value*> inputs;
  /// The types of the inputs, the outputs before and the outputs after. A size that is more than a
  /// name is an expression over names in braces, such as "{batch}*{length}".
  std::vector<Type> types;
  /// Values that both sides take to be these constants.
  std::vector<std::pair<const Value*, Tensor>> suppositions;
  Side before;
  Side after;
  /// Why the region cannot be run by itself; empty if it can.
  std::string obstacle;
};

/// Cuts regions out of one model. Only activations are cut off, since any numbers will do for
/// them. Masks, positions and tables are followed back to the model's inputs and constants.
class RegionCutter {
 public:
  Region cut(const StagedRewrite& rewrite);

  /// Whether `value` holds floats that come from a float input or have been through weights.
  bool is_activation(const Value* value, Analysis& analysis);

 private:
  std::unordered_map<const Value*, bool> activations_;
};

/// If both sides only transpose, convert or scale large weights, cuts them to their far corner.
void sample_weights(Region& region, Analysis& analysis);

/// Equal for regions that differ only in their names and in weights that both sides take over.
std::string structural_key(const Region& region);

/// One side as a model. The two sides give the same names to their inputs and outputs.
std::unique_ptr<Model> model_of(const Region& region, const Region::Side& side);

}  // namespace graft
