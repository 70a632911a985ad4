#pragma once

#include <optional>

#include "surgeons/lowering/lowering.h"

// Scaled dot-product attention, as every attention operator is lowered to it.
namespace graft::lowering {

/// [B, S, N*D] as [B, S, N, D].
const Value* expose_heads(Edit& edit, const Value* x, int64_t heads);
/// [B, S, N, D] as [B, S, N*D].
const Value* hide_heads(Edit& edit, const Value* x);
/// [B, S, N*D] as [B, N, S, D].
const Value* split_heads(Edit& edit, const Value* x, int64_t heads);
/// [B, N, S, D] as [B, S, N*D].
const Value* merge_heads(Edit& edit, const Value* x);

/// How far from its own position a query sees. A side with no limit is open.
struct Window {
  std::optional<int64_t> behind = {};
  std::optional<int64_t> ahead = {};
};

/// Whether a query at [..., S, 1] sees a key at [T]. Null if both sides are open.
const Value* within(Edit& edit, const Value* query_positions, const Value* key_positions,
                    Window window);

const Value* minus_infinity(Edit& edit, DType dtype);
/// An additive mask: `bias`, or 0 without one, where `allowed`, and minus infinity elsewhere.
const Value* masked(Edit& edit, const Value* bias, const Value* allowed, DType dtype);

struct Attention {
  DType dtype;
  /// [B, N, S, D], [B, Nkv, T, D] and [B, Nkv, T, Dv].
  const Value* query;
  const Value* key;
  const Value* value;
  /// Additive, and broadcasts to [B, N, S, T].
  const Value* mask = nullptr;
  /// By default 1/sqrt(D).
  std::optional<float> scale = {};
  float softcap = 0;
  /// A logit for each head, or one for all, that takes part in the softmax and has no value.
  const Value* sink = nullptr;
  /// Whether the mask may hide every key from a query, whose result is then 0.
  bool may_hide_all = false;
  std::optional<DType> softmax_dtype = {};
};

/// The `scale` of one of ONNX Runtime's operators, for which 0 means the default.
std::optional<float> runtime_scale(const Node& node);

struct AttentionSteps {
  /// The scores as they are after scaling, capping, masking and the softmax.
  Inputs scores;
  const Value* result;
};

/// In primitives. The result is [B, N, S, Dv].
AttentionSteps spell_out(Edit& edit, const Attention& attention);
/// With the standard operator, if the opset has it and runtimes compute it rightly.
const Value* attend(Edit& edit, const Attention& attention);

}  // namespace graft::lowering
