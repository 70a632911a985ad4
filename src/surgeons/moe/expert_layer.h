#pragma once

#include <optional>
#include <vector>

#include "graft/outcome.h"
#include "surgeons/moe/linear.h"
#include "surgeons/moe/masked_sum.h"
#include "surgeons/moe/swiglu.h"

namespace graft::surgeons {

/// `down(swiglu(gate(x), up(x)))`, for one column of the result.
struct GatedExpert {
  Linear gate;
  Linear up;
  Linear down;
  SwiGlu activation;
};

/// For each token: the sum, over its `k` choices, of the chosen expert's result times a share.
/// Nothing is said of how the choices and shares come about.
struct ExpertLayer {
  /// In row-major order, these four are `[tokens, H]`, `[tokens, k]`, `[tokens, k]`, `[tokens, H]`.
  const Value* input = nullptr;
  const Value* choices = nullptr;
  const Value* shares = nullptr;
  const Value* result = nullptr;
  int64_t k = 0;
  int64_t count = 0;
  /// Each expert by id, or a single one that gathers its weights.
  std::vector<GatedExpert> experts;
  /// The variable for the column of the result.
  Dim column = 0;

  /// If so, a negative choice counts from the end. If not, a choice that is no id adds nothing.
  bool gathers() const { return experts.front().down.weight.choice.has_value(); }
  int64_t hidden_size() const { return experts.front().gate.length; }
  int64_t inner_size() const { return experts.front().down.length; }
};

/// For the node that sums over the choices. Null unless it sums products with gathered weights.
std::optional<Outcome> read_gathered_layer(Analysis& analysis, const Node& sum, ExpertLayer& layer);

/// Null unless the selection masks the result of some product with weights.
std::optional<Outcome> read_masked_layer(Analysis& analysis, const Selection& selection,
                                         ExpertLayer& layer);

}  // namespace graft::surgeons
