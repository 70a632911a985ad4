#pragma once

#include "recognition/attention.h"

namespace graft {

/// Proves that the result of `attention` at the zeros of `mask.padding` reaches nothing but the
/// same positions of the model's outputs. `trailing` says that padding only follows real tokens.
/// The masks of later attentions are part of the proof, so what they rest on is added to `mask`.
/// Declines as "padding-is-read".
Outcome prove_padding_stays_apart(Analysis& analysis, const Attention& attention, bool trailing,
                                  MaskMeaning& mask);

}  // namespace graft
