#pragma once

#include "graft/edit.h"
#include "graft/match.h"
#include "graft/options.h"
#include "recognition/attention.h"

namespace graft::surgeons {

OptionSpec total_length_option();

/// The inputs through which GroupQueryAttention learns what a mask said. The edit shares them
/// between layers. With a padding mask none reads a cache's shape, so past and present can be one
/// buffer, unless the graph cuts the mask to that shape.
class GqaInputs {
 public:
  /// `query` is merged.
  GqaInputs(Match& m, Edit& edit, const Attention& attention, const MaskMeaning& mask,
            const Value* query);

  /// The number of keys, as an int32 scalar.
  const Value* total_length();

  /// For each row, the place of the last key.
  const Value* last_key_of_full_rows();
  /// For each row, the number of new tokens.
  const Value* new_tokens();
  /// Sets the lengths among a kernel's `inputs`, for rows whose padding follows their real tokens.
  /// `counts_tokens` says whether it is to have query_seqlens. It reads `total_length_option`.
  void give_ragged_lengths(const Match& m, bool counts_tokens, Inputs& inputs);

  /// [batch, 1, queries, keys]: hides padding, and what is outside a window that counts tokens.
  const Value* padding_bias();
  /// [batch, queries, 1]: whether the query sees a key.
  const Value* sees_a_key();

 private:
  const Value* is_real();
  const Value* flags();
  const Value* running_counts();
  const Value* at_queries(const Value* by_key);

  Edit& edit_;
  std::string_view provider_;
  const MaskMeaning& mask_;
  const Value* query_;
  /// The number of keys, as an int64[1].
  const Value* keys_;
  /// With one column for each key.
  const Value* padding_;
};

}  // namespace graft::surgeons
