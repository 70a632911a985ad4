#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "analysis/analysis.h"
#include "graft/outcome.h"

namespace graft {

/// A score this far below the others has no weight after a softmax. -100 is not enough.
inline constexpr double kMaskingScore = -1e4;
/// A score that is added to this is lost in rounding.
inline constexpr double kSwampingScore = -1e30;

/// Whether `score` hides a key unless the other scores are near the end of their type's range.
inline bool hides_any_score(double score, DType dtype) {
  return score <= (dtype == DType::float16 ? -3e4 : kSwampingScore);
}

/// One of the things that decide which scores count. It broadcasts to [batch, heads, queries,
/// keys].
struct MaskTerm {
  enum class Kind : uint8_t { added, keeps, drops, floor };

  const Value* value;
  Kind kind;
  /// Of a boolean term: the score that a hidden key gets instead of its own.
  double fill = -HUGE_VAL;

  bool is_boolean() const { return kind == Kind::keeps || kind == Kind::drops; }
};

struct MaskedScores {
  /// In the order in which they apply.
  std::vector<MaskTerm> terms;
  /// The operator itself hides the keys that come after their query.
  bool causal = false;
  /// It also hides those that are this many slots before their query, or more.
  std::optional<int64_t> window;
  /// The last axis of each term has to span all keys, where otherwise it might broadcast.
  bool spans_keys = false;
  Dim batch;
  Dim heads;
  Dim queries;
  /// In self-attention the queries are the last of these.
  Dim keys;
};

/// How the columns of a padding input relate to the keys.
enum class PaddingWidth : uint8_t {
  same,      ///< One for each key.
  at_least,  ///< Further columns are never looked up.
  cut,       ///< The graph cuts further columns off, so it expects some.
};

/// A comparison of an input with a number, which gives one answer for 0 and the other for 1.
struct FlagTest {
  std::string op;
  double number;
  bool number_is_first;
  DType dtype;
  bool holds_for_one;

  bool operator==(const FlagTest&) const = default;
};

/// The keys that a query sees: those that meet all of these conditions.
struct MaskMeaning {
  /// The [batch, keys] input whose zeros hide their keys; null if the mask reads no input.
  const Value* padding = nullptr;
  /// If set, `padding` hides the keys at which it gives this test the answer that 0 gives.
  std::optional<FlagTest> test;
  /// None after the query.
  bool causal = false;
  /// Fewer than this many places before it.
  std::optional<int64_t> window;
  /// The places are real tokens, not cache slots. The two differ when padding leaves holes.
  bool window_counts_tokens = false;
  /// A query at a zero of `padding` sees no key at all.
  bool blinds_padded_queries = false;

  /// In the row of a query that sees no key, every key has this score whatever its own was. Unset
  /// if their scores differ.
  std::optional<double> blind_score;

  PaddingWidth width = PaddingWidth::same;

  /// What the meaning rests on, and a rewrite must record: the highest score that was taken to hide
  /// a key, that `padding` holds only 0 and 1, and that it is as wide as `width` says.
  double weakest_hiding = -HUGE_VAL;
  bool assumes_binary = false;
  bool assumes_width = false;
};

/// Finds the meaning of the terms, and proves it for all sizes and every query. mask.cc gives the
/// argument. Declines as "mask" if it means something else, and as "unproven" if it cannot be read.
Outcome interpret_mask(Analysis& analysis, const MaskedScores& scores, MaskMeaning& meaning);

}  // namespace graft
