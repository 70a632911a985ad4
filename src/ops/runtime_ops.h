#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "graft/node.h"
#include "ops/provider_kernels.h"

// ONNX Runtime's own operators: their slots, attributes and kernels.
namespace graft {

namespace gqa {
inline constexpr OpId kOp = ms("GroupQueryAttention");
enum Slot : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastKeyIndex,  ///< `seqlens_k`: for each row, its number of tokens minus one.
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kHeadSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kNewTokens,  ///< `query_seqlens`: for each row, how many of the new tokens are real.
};
inline constexpr float kDefaultNormEpsilon = 1e-6F;
}  // namespace gqa

namespace mha {
inline constexpr OpId kOp = ms("MultiHeadAttention");
enum Slot : uint8_t {
  kQuery,
  kKey,
  kValue,
  kProjectionBias,
  kKeyPadding,
  kBias,
  kPastKey,
  kPastValue,
  kPastLength,
};
}  // namespace mha

namespace skip_norm {
inline constexpr OpId kLayerNorm = ms("SkipLayerNormalization");
inline constexpr OpId kRmsNorm = ms("SkipSimplifiedLayerNormalization");
enum Slot : uint8_t { kInput, kSkip, kGamma };
inline constexpr size_t kSumOutput = 3;
inline constexpr float kDefaultEpsilon = 1e-12F;
/// Only the layer norm has a beta, in slot 3.
inline size_t bias_slot(const Node& node) { return node.is(kLayerNorm) ? 4 : 3; }
}  // namespace skip_norm

/// The inputs of one of the experts' layers. `MoE` has no scales or zero points.
struct ExpertSlots {
  size_t weights;
  size_t bias;
  size_t scales = 0;
  size_t zero_points = 0;
};

namespace moe {
inline constexpr OpId kOp = ms("MoE");
enum Slot : uint8_t { kInput, kLogits };
/// FC1, FC2 and FC3.
inline constexpr std::array<ExpertSlots, 3> kLayers = {{{2, 3}, {4, 5}, {6, 7}}};
}  // namespace moe

namespace qmoe {
inline constexpr OpId kOp = ms("QMoE");
inline constexpr std::array<ExpertSlots, 3> kLayers = {
    {{2, 4, 3, 11}, {5, 7, 6, 12}, {8, 10, 9, 13}}};
inline constexpr size_t kRouterWeights = 14;
}  // namespace qmoe

struct RuntimeOp {
  OpId op;
  size_t most_inputs;
  size_t most_outputs;
  /// An attribute that a runtime does not know stops the model from loading.
  std::vector<std::string_view> attributes;
  /// The dtypes of the first input that some provider runs.
  std::vector<DType> dtypes;
};

/// Null for a standard or an unknown operator.
const RuntimeOp* find_runtime_op(OpId op);
/// The same for a node, whose opset decides whether LayerNormalization is ONNX's or the runtime's.
const RuntimeOp* find_runtime_op(const Node& node);

}  // namespace graft
