#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "graft/surgeon.h"

namespace graft {

/// A change of float types all over a model. It crosses the borders of nested graphs, which an
/// `Edit` cannot, so the engine commits it in a way of its own.
struct Retyping {
  /// An input of a node, or an output of a graph, is to get the numbers of `source` as `dtype`.
  struct Read {
    const Node* node;
    size_t slot;
    const Value* source;
    /// The type that the source has afterwards.
    DType source_dtype;
    DType dtype;
    /// Numbers below the range of `dtype` become its lowest number, and not minus infinity.
    bool saturates = false;
  };

  /// Inputs, constants and outputs of nodes, with their new types.
  std::vector<std::pair<const Value*, DType>> values;
  /// Every read of one of those values, or of a bypassed cast.
  std::vector<Read> reads;
  /// They are erased.
  std::vector<const Node*> bypassed_casts;
  /// How many changes the report counts it as.
  size_t count = 0;
};

/// A constant of more elements is a weight, and is never stored twice.
inline constexpr int64_t kLargestCopiedConstant = 1024;

/// The tensor of an initializer that no caller can override, or of a `Constant` node.
std::optional<Tensor> stored_tensor(const Value* value);

/// Has `stage` plan a retyping, and state its remarks in the edit, under the guards of
/// `edit_model`. Then it converts the constants, adds one `Cast` for each value and type that is
/// read as, and keeps the names of the model's outputs. False if the model is not understood.
bool retype_model(Rewriter& rewriter, const std::function<Retyping(Edit&)>& stage);

}  // namespace graft
