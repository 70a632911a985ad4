#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "surgeons/precision/float_flow.h"

namespace graft::precision {

/// Why a step does not get the type that was asked for.
enum class Reason : uint8_t {
  none,
  // What 16 bits would break.
  position,
  statistic,
  carried,
  quantised,
  out_of_range,
  overflow,
  // What was chosen.
  excluded,
  already_mixed,
  weights_only,
  // What cannot run.
  no_kernel,
  unknown_operator,
};

struct Cause {
  Reason reason = Reason::none;
  /// The value at which the trouble starts, if there is one.
  const Value* origin = nullptr;
  /// Its largest magnitude, if that is the trouble.
  double magnitude = 0;

  explicit operator bool() const { return reason != Reason::none; }
};

/// What a 16-bit type would break in a model.
struct Hazards {
  /// For each step.
  std::vector<Cause> causes;
  /// The values that the type cannot hold, or cannot hold exactly enough.
  std::unordered_set<const Value*> too_large;
  std::unordered_set<const Value*> exact;
};

struct KnownRanges {
  /// Inputs that may hold the huge numbers of a mask.
  std::unordered_set<const Value*> masks;
  /// The largest magnitudes that values took on real inputs, and the largest that is safe.
  std::unordered_map<const Value*, double> measured;
  double measured_limit = 0;
};

/// Reads every constant of the model whose type has a wider range than `to`.
Hazards find_hazards(const FloatFlow& flow, DType to, const KnownRanges& known);

/// Whether the read is the mask of a fused attention. The lowest number of any type hides a key, so
/// a mask that is too large for a type can be cut off at that number.
bool is_attention_mask(const Read& read);

}  // namespace graft::precision
