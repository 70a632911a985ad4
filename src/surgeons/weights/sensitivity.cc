#include "surgeons/weights/sensitivity.h"

#include <algorithm>
#include <map>

#include "graft/questions.h"
#include "graft/recipes.h"

namespace graft::weights {
namespace {

// Sums of squares over one or more matrices.
struct Noise {
  double numbers = 0;
  double errors = 0;
  /// The largest mean of a row's errors.
  double worst_row = 0;

  void add(const Noise& more) {
    *this = {numbers + more.numbers, errors + more.errors, std::max(worst_row, more.worst_row)};
  }
};

BlockMatrix rounded_to(const Weight& weight, const BlockFormat& format) {
  return round_to_blocks(weight.matrix, format, weight.scale_type, weight.name);
}

Noise noise_of(const Weight& weight, const BlockFormat& format) {
  const int64_t width = weight.columns();
  const auto compute = [=](const recipes::Pass::Blocks& rows) {
    for (int64_t row = 0; row < rows.count; ++row) {
      double numbers = 0, errors = 0;
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        const double number = rows.source<float>(0)[i], error = number - rows.source<float>(1)[i];
        numbers += number * number;
        errors += error * error;
      }
      rows.result<double>(0)[2 * row] = numbers;
      rows.result<double>(0)[2 * row + 1] = errors;
    }
  };
  const std::vector<double> sums =
      recipes::results_of({"squares of each row, and of its errors",
                           {{recipes::cast(weight.matrix, DType::float32), width},
                            {rounded_to(weight, format).numbers(), width}},
                           {{DType::float64, {weight.rows(), 2}, 2}},
                           compute})[0]
          .reals();
  Noise noise;
  for (size_t at = 0; at < sums.size(); at += 2)
    noise.add({sums[at], sums[at + 1], sums[at + 1] / static_cast<double>(width)});
  return noise;
}

// Weights that get one format.
struct Unit {
  std::vector<size_t> members = {};
  double elements = 0;
  Noise coarse = {};
  Noise fine = {};
  double divergence = 0;

  // The more sensitive, the larger.
  double score(const std::string& measure) const {
    constexpr double kTiny = 1e-30;
    if (measure == "snr") return coarse.errors / (coarse.numbers + kTiny);
    if (measure == "snr_relative") return coarse.errors / (fine.errors + kTiny);
    if (measure == "iqe") return coarse.worst_row;
    if (measure == "iqe_relative") return coarse.worst_row / (fine.worst_row + kTiny);
    return divergence / elements;
  }
};

std::vector<Unit> units_of(const std::vector<Weight>& weights,
                           const std::vector<std::vector<Places>>& places) {
  std::vector<Unit> units;
  std::map<const Value*, size_t> attentions;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].is_multiplied()) continue;
    size_t unit = units.size();
    if (places[i].front().has(Place::qkv))
      unit =
          attentions.try_emplace(before_reshapes(weights[i].readers.front().node->input(0)), unit)
              .first->second;
    if (unit == units.size()) units.emplace_back();
    units[unit].members.push_back(i);
    units[unit].elements += static_cast<double>(weights[i].matrix.size());
  }
  return units;
}

}  // namespace

std::vector<std::string> Sensitivity::measures() {
  return {"snr", "snr_relative", "iqe", "iqe_relative", "kl"};
}

void Sensitivity::mark(const std::vector<Weight>& weights,
                       std::vector<std::vector<Places>>& places) const {
  std::vector<Unit> units = units_of(weights, places);
  std::vector<double> divergences;
  if (measure == "kl" && !units.empty()) {
    std::vector<BlockMatrix> matrices;
    std::vector<const BlockMatrix*> probed;
    matrices.reserve(weights.size());
    for (const Weight& weight : weights)
      probed.push_back(&matrices.emplace_back(rounded_to(weight, coarse)));
    divergences = probe(probed);
  }
  double wanted = 0;
  for (Unit& unit : units) {
    wanted += share * unit.elements;
    for (const size_t i : unit.members) {
      if (!divergences.empty()) {
        unit.divergence += divergences[i];
        continue;
      }
      unit.coarse.add(noise_of(weights[i], coarse));
      if (measure.ends_with("_relative")) unit.fine.add(noise_of(weights[i], fine));
    }
  }
  std::ranges::sort(units, std::less(), [&](const Unit& unit) {
    return std::pair(-unit.score(measure), unit.members);
  });
  for (auto unit = units.begin(); unit != units.end() && wanted > 0; ++unit) {
    wanted -= unit->elements;
    for (const size_t i : unit->members)
      for (Places& own : places[i]) own.add(Place::sensitive);
  }
}

}  // namespace graft::weights
