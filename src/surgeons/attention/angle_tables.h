#pragma once

#include "graft/edit.h"
#include "recognition/attention.h"

namespace graft::surgeons {

/// Tells which integers are the place that an attention's new token gets in the cache.
class CachePlaces {
 public:
  /// With `may_assume`, one [batch, tokens] input of the model may be taken to hold the places.
  CachePlaces(Analysis& analysis, const Attention& attention, bool may_assume);

  /// Variables for the token's batch row, and for its number among the new tokens.
  const Shape& token() const { return token_; }
  bool holds_place(const Element& element);
  /// The input that was taken to hold them, if any.
  const Value* assumed() const { return assumed_; }

 private:
  Analysis& analysis_;
  Shape token_;
  Dim place_;
  bool may_assume_;
  const Value* assumed_ = nullptr;
};

/// A table of at least `keys` rows and `pairs` columns, whose row at a token's place holds what
/// `angle` is for that token. `angle` is indexed by the variables of [batch, tokens, pairs], and
/// `keys` is a scalar. Null unless it is proved to depend on the token only through its place.
const Value* tabulate(Edit& edit, const Element& angle, int64_t pairs, const Value* keys,
                      CachePlaces& places);

}  // namespace graft::surgeons
