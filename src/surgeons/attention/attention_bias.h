#pragma once

#include "graft/edit.h"
#include "recognition/attention.h"
#include "recognition/mask_range.h"

namespace graft::surgeons {

/// The mask of a spelled-out attention as the bias of an operator, and what it takes to give a
/// blind row, whose query sees no key, the values that it had.
class AttentionBias {
 public:
  /// `meaning` is null unless the mask is understood. `standard` is for `Attention`, and otherwise
  /// the operator is `MultiHeadAttention`.
  AttentionBias(Edit& edit, const Attention& attention, const MaskMeaning* meaning, bool standard);

  /// Records what the bias rests on. Declines as "weak-mask" or "padding-is-read" if blind rows
  /// would change.
  Outcome prove_faithful();

  /// The operator's inputs.
  const Value* bias();
  Heads query();
  /// Its result, with the blind rows set right.
  Heads restored(const Heads& result);

 private:
  const Value* sum_of_terms();
  const Value* best_of_rows();
  bool restores_blind_rows() const;
  bool has_weak_fill() const;

  Edit& edit_;
  const Attention& attention_;
  const MaskMeaning* meaning_;
  bool standard_;
  DType dtype_;
  bool may_be_blind_;
  const Value* sum_;
  MaskRange range_;
};

}  // namespace graft::surgeons
