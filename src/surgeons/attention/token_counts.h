#pragma once

#include "graft/edit.h"

namespace graft::surgeons {

/// int32[batch]: the number of tokens of the merged `query`, once for each row. A size lives on the
/// CPU, and a captured graph may copy nothing from there. So `on_device` counts the elements of a
/// model input instead, if one has that shape.
const Value* token_counts(Edit& edit, const Value* query, bool on_device);

/// Whether every element of `counts` is proved to be `tokens`.
bool holds_only(Analysis& analysis, const Value* counts, const Dim& tokens);

/// For a GroupQueryAttention that is not given those counts.
void note_batch_limit(Edit& edit);

}  // namespace graft::surgeons
