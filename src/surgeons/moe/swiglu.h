#pragma once

#include <cmath>
#include <optional>

#include "recognition/elements.h"

namespace graft::surgeons {

/// `g * sigmoid(alpha * g) * (u + beta)`, where g is the gate up to `limit`, and u is the other
/// projection between `-limit` and `limit`.
struct SwiGlu {
  double alpha = 1;
  double beta = 0;
  double limit = HUGE_VAL;

  friend bool operator==(const SwiGlu&, const SwiGlu&) = default;
};

struct GatedUnit {
  Element gate;
  Element up;
  SwiGlu activation;
};

/// In any order of its factors.
std::optional<GatedUnit> read_gated_unit(Analysis& analysis, const Element& element);

}  // namespace graft::surgeons
