#pragma once

#include <optional>
#include <vector>

#include "recognition/elements.h"

namespace graft {

/// The ways in which a tensor can hold `heads` vectors of `size` for each token of each row.
enum class HeadLayout : uint8_t {
  transposed,  ///< [batch, heads, size, tokens]
  by_head,     ///< [batch, heads, tokens, size]
  by_token,    ///< [batch, tokens, heads, size]
  merged,      ///< [batch, tokens, heads * size]
};

struct HeadSizes {
  Dim batch;
  int64_t heads = 0;
  Dim tokens;
  int64_t size = 0;

  Shape shape(HeadLayout layout) const;
  /// Where the layout has its tokens.
  static int64_t token_axis(HeadLayout layout);
  /// Variables for batch, head, token and place in the vector.
  Shape variables() const;
  /// The index that those four make in a layout.
  Shape index(HeadLayout layout, Shape variables) const;
};

struct Heads {
  const Value* value = nullptr;
  HeadLayout layout = HeadLayout::merged;
  HeadSizes sizes;
  /// What the elements were multiplied by on their way from `value`.
  double factor = 1;
  /// The values on that way, `value` included.
  Inputs path;
};

/// Each includes those before it.
enum class LookThrough : uint8_t { moves, widening, scaling };

/// Where the heads come from that `start` indexes with `sizes.variables()`: the earliest value in
/// the most merged layout. It may have fewer heads, each repeated for a group of neighbours.
std::optional<Heads> trace_heads(Analysis& analysis, const Element& start, const HeadSizes& sizes,
                                 LookThrough through);

/// The values that only rearrange `start`, indexed likewise, into a layout by token.
std::vector<Heads> regroupings_of(Analysis& analysis, const Element& start, const HeadSizes& sizes);

/// The other operand and the number, if `node` multiplies or divides by a constant scalar.
std::optional<std::pair<size_t, double>> scaling_of(Analysis& analysis, const Node& node);

}  // namespace graft
