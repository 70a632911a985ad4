#pragma once

#include <optional>
#include <vector>

#include "recognition/heads.h"
#include "recognition/mask.h"

namespace graft {

/// Keys or values that are appended to those of earlier calls.
struct Cache {
  const Value* past = nullptr;
  /// Null if nothing reads it.
  const Value* present = nullptr;
  /// The values through which the attention itself reads `present`.
  Inputs own_reads;
};

/// One attention, the same however it is spelled.
struct Attention {
  /// If there is a cache, `key` and `value` are those of the new tokens.
  Heads query;
  Heads key;
  Heads value;
  Cache key_cache;
  Cache value_cache;
  Dim past_length;

  /// Unset if the operator leaves it to the default, one over the root of the head size.
  std::optional<double> scale;
  /// Applied before the mask; 0 for none.
  double softcap = 0;
  MaskedScores scores;
  /// [heads]: a score that takes part in each softmax and has no value.
  std::optional<Tensor> sinks;
  /// The result for a query whose scores are all minus infinity.
  double blind_result = NAN;
  /// The standard operator, to which some runtimes take the lowest finite mask for minus infinity.
  bool is_standard = false;

  /// Set before reading, by a caller that can deal with mask terms of rank 3 whose first axis is
  /// batch * heads. Those are then listed.
  bool takes_merged_terms = false;
  std::vector<size_t> merged_terms;

  /// The operator, or the product with the values.
  const Node* last = nullptr;
  /// Where it is spelled out: the product of queries and keys.
  const Node* product = nullptr;
  /// The result, indexed by the variables of `output_sizes()`.
  Element output;

  bool has_cache() const { return key_cache.past != nullptr; }
  HeadSizes output_sizes() const {
    return {query.sizes.batch, query.sizes.heads, query.sizes.tokens, value.sizes.size};
  }
};

/// Reads a standard `Attention`, a `MultiHeadAttention`, or the `MatMul` that ends a spelled-out
/// one. Declines as "unsupported-form", "used-elsewhere" or "unproven".
Outcome read_attention(Analysis& analysis, const Node& last, Attention& attention);

/// Where keys and values are a past joined with new tokens in front of the attention, makes
/// that its cache.
void absorb_joined_cache(Analysis& analysis, Attention& attention);

/// Where a `Where` behind an attention operator sets the rows that its mask hides wholly, makes
/// that part of the attention, whose mask is then the one without a floor.
void absorb_blind_rows(Analysis& analysis, Attention& attention);

/// The part of `read_attention` for a `MatMul`.
Outcome read_spelled_attention(Analysis& analysis, const Node& product, Attention& attention);

}  // namespace graft
