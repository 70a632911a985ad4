#pragma once

#include "recognition/mask.h"

namespace graft {

/// What the nodes between an input and a mask do with the input's elements. If neither of the
/// first two holds, each element counts either as 0 does or as 1 does.
struct InputReading {
  /// They add or multiply them, as they would flags.
  bool calculates = false;
  /// They expect other values than 0 and 1: they compare elements with each other or with a further
  /// number, look something up by them, or take them for weights.
  bool tells_values_apart = false;
  /// They take some of its columns.
  bool slices = false;
  /// The two ways of telling padding from real tokens.
  bool tests_for_zero = false;
  std::optional<FlagTest> test = {};
};

/// `input` has rank 2, and is the only input whose elements the terms read.
InputReading reading_of(Analysis& analysis, const std::vector<MaskTerm>& terms, const Value* input);

}  // namespace graft
