#pragma once

#include <optional>
#include <vector>

#include "analysis/analysis.h"
#include "graft/outcome.h"

namespace graft {

/// A score this far below the others has no weight after a softmax. -100 is not enough.
inline constexpr double kMaskingScore = -1e4;

/// One of the things that decide which scores count. It broadcasts to [batch, heads, queries,
/// keys].
struct MaskTerm {
  enum class Kind : uint8_t { added, keeps, drops };

  const Value* value;
  Kind kind;
  /// Of a boolean term: the score that a hidden key gets instead of its own.
  double fill = kMaskingScore;
};

struct MaskedScores {
  std::vector<MaskTerm> terms;
  /// The operator itself hides the keys that come after their query.
  bool causal = false;
  /// The last axis of each term has to span all keys, where otherwise it might broadcast.
  bool spans_keys = false;
  Dim batch;
  Dim heads;
  Dim queries;
  /// In self-attention the queries are the last of these.
  Dim keys;
};

/// The keys that an unpadded query sees: the real tokens that meet all of these conditions.
struct MaskMeaning {
  /// The [batch, keys] input that is non-zero at real tokens; null if no key is hidden as padding.
  const Value* padding = nullptr;
  /// None after the query.
  bool causal = false;
  /// Fewer than this many places before it.
  std::optional<int64_t> window;
  /// The places are real tokens, not cache slots. The two differ when padding leaves holes.
  bool window_counts_tokens = false;
};

/// Finds the meaning of the terms, and proves it for all sizes and every real query. It says
/// nothing of a padded query. mask.cc gives the argument, and lists what it takes on trust.
/// Declines as "mask" if it means something else, and as "unproven" if it cannot be read.
Outcome interpret_mask(Analysis& analysis, const MaskedScores& scores, MaskMeaning& meaning);

}  // namespace graft
