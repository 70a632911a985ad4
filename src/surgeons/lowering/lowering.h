#pragma once

#include <functional>
#include <initializer_list>
#include <vector>

#include "graft/surgeon.h"
#include "ops/runtime_ops.h"

// A lowering replaces one node, whatever surrounds it, so it needs no pattern.
namespace graft::lowering {

struct Lowering {
  OpId op;
  Rewrite rewrite;
  /// Passes over nodes that are none of its business, without a decline.
  std::function<bool(Rewriter&, const Node&)> concerns = {};
};

/// A `Surgeon::run` that has the engine visit and lower each node of these operators.
std::function<void(Rewriter&)> lowering_each(const std::vector<Lowering>& lowerings);
Outcome lower(Rewriter& rewriter, const Node& node, const Rewrite& rewrite);

/// How to lower the node, if it is one of ONNX Runtime's operators that graft can express.
const Lowering* find_runtime_lowering(const Node& node);

Outcome standard_attention(Match& m, Edit& edit);
Outcome standard_rotation(Match& m, Edit& edit);
Outcome tensor_scatter(Match& m, Edit& edit);
Outcome group_query_attention(Match& m, Edit& edit);
Outcome multi_head_attention(Match& m, Edit& edit);
Outcome packed_multi_head_attention(Match& m, Edit& edit);
Outcome gelu(Match& m, Edit& edit);
Outcome quick_gelu(Match& m, Edit& edit);
Outcome group_norm(Match& m, Edit& edit);
Outcome matmul_nbits(Match& m, Edit& edit);
Outcome gather_block_quantized(Match& m, Edit& edit);
Outcome mixture_of_experts(Match& m, Edit& edit);
Outcome causal_conv_with_state(Match& m, Edit& edit);
Outcome linear_attention(Match& m, Edit& edit);

const Value* spell_out_gelu(Edit& edit, const Value* x, DType dtype, bool by_tanh);
/// `dtype` is needed only in an opset that has no Gelu.
const Value* standard_gelu(Edit& edit, const Value* x, DType dtype, bool by_tanh);
/// The floats of one of a QMoE's layers, whose shape is `[experts, rows, columns]`.
Outcome dequantize_experts(Match& m, Edit& edit, const ExpertSlots& slots, const Ints& shape,
                           const Value*& weights);

/// What a lowering may be made of.
enum class Vocabulary : uint8_t {
  /// Also Attention, RotaryEmbedding and the norms, where the opset has them.
  whole_opset,
  primitives,
  /// Also ONNX Runtime's own operators, where the provider has them.
  provider,
};

Rewrite runtime_norm(Vocabulary vocabulary);
Rewrite runtime_rotary_embedding(Vocabulary vocabulary);

// Proofs about the node that is lowered. "malformed" means that its kernel would refuse it too.

/// It has the `required` inputs, and none from slot `understood` on.
Outcome prove_inputs(Match& m, std::initializer_list<size_t> required, size_t understood);
/// These attributes, if it has them, are 0, which turns their features off.
Outcome prove_unset(Match& m, std::initializer_list<std::string_view> attributes);
/// It has both of these inputs, or neither.
Outcome prove_paired(Match& m, size_t first, size_t second);
/// The attribute is a positive count.
Outcome read_count(Match& m, std::string_view attribute, int64_t& count);
/// The float type that its inputs in these slots share. It is enough that one is known.
Outcome read_float_type(Match& m, std::initializer_list<size_t> slots, DType& dtype);
Outcome read_rank(Match& m, const Value* value, std::initializer_list<size_t> permitted,
                  size_t& rank);

/// Replaces its used outputs, slot by slot.
Outcome replace_outputs(Match& m, Edit& edit, const Inputs& results);

}  // namespace graft::lowering
