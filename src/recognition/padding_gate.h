#pragma once

#include <memory>
#include <optional>

#include "recognition/mask.h"

namespace graft {

/// Finds where a graph itself blanks padded positions, as it does before a masked mean.
class PaddingGates {
 public:
  /// The axes of an operand that count batch rows, and the last of the keys. One that is unset
  /// stands for a single row or token.
  struct Axes {
    std::optional<size_t> row;
    std::optional<size_t> token;
  };

  enum class Verdict : uint8_t { open, shut, shut_if_one_column_for_each_key };

  /// Whether `use` is by a `Mul` or a `Where` whose result at padded positions does not depend on
  /// that operand.
  Verdict judge(Analysis& analysis, const Use& use, const Axes& axes, const Value* padding,
                const MaskedScores& scores);

 private:
  std::unique_ptr<Analysis> supposed_;
};

}  // namespace graft
