#include "surgeons/normalization/grouped_norm.h"

#include <algorithm>
#include <cmath>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kMostChannels = 1 << 20;

// The number of a constant for each channel, if it varies along no other axis of the result.
std::optional<std::vector<double>> by_channel(Analysis& analysis, const Value* value,
                                              const GroupedNorm& norm) {
  const Tensor* tensor = analysis.constant(value);
  const size_t rank = analysis.shape(norm.x)->size();
  if (!tensor || tensor->shape().size() > rank) return std::nullopt;
  Ints shape = tensor->shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  if (tensor->size() == 1) return std::vector(norm.scale.size(), tensor->reals()[0]);
  if (shape[1] != norm.channels() || tensor->size() != shape[1]) return std::nullopt;
  return tensor->reals();
}

bool absorb_next_step(Analysis& analysis, GroupedNorm& norm) {
  const Node* step = sole_reader(norm.result);
  if (!step || !(step->is("Mul") || step->is("Add"))) return false;
  const auto numbers = by_channel(analysis, other_operand(*step, norm.result), norm);
  if (!numbers) return false;
  GroupedNorm next = norm;
  const double largest = largest_finite(analysis.dtype(norm.x));
  for (size_t channel = 0; channel < numbers->size(); ++channel) {
    const double number = (*numbers)[channel];
    double &scale = next.scale[channel], &bias = next.bias[channel];
    if (step->is("Mul")) scale *= number;
    bias = step->is("Mul") ? bias * number : bias + number;
    if (!(std::abs(scale) <= largest && std::abs(bias) <= largest)) return false;
  }
  next.result = step->output();
  norm = std::move(next);
  return true;
}

}  // namespace

Inputs GroupedNorm::operands(Edit& edit, DType parameter_type) const {
  return {x, edit.constant(Tensor::from_reals(parameter_type, {channels()}, scale), "scale"),
          edit.constant(Tensor::from_reals(parameter_type, {channels()}, bias), "bias")};
}

bool stands_between_reshapes(const Node& instance_norm) {
  const Node* before = instance_norm.input(0) ? instance_norm.input(0)->producer() : nullptr;
  const Node* after = instance_norm.output() ? sole_reader(instance_norm.output()) : nullptr;
  return before && after && only_reshapes(*before) && only_reshapes(*after) &&
         after->input(0) == instance_norm.output();
}

Outcome read_grouped_norm(Analysis& analysis, const Node& instance_norm, GroupedNorm& norm) {
  const Value* grouped = instance_norm.input(0);
  const bool is_reshaped = stands_between_reshapes(instance_norm);
  const Value* x = is_reshaped ? grouped->producer()->input(0) : grouped;
  const Value* back = (is_reshaped ? *sole_reader(instance_norm.output()) : instance_norm).output();
  const Tensor* scales = analysis.constant(instance_norm.input(1));
  const Tensor* biases = analysis.constant(instance_norm.input(2));
  if (!scales || !biases || has_attribute_references(instance_norm))
    return Outcome::declined("not-constant",
                             text("the scale and the bias of {} must be constants", instance_norm));
  const DType dtype = analysis.dtype(x);
  if (!is_float(dtype) || dtype == DType::float64)
    return Outcome::declined(
        "dtype", text("{} is {}, and the operators keep their statistics in float", x, dtype));

  // With the batch kept and the channels cut evenly, each group is a run of whole channels.
  const auto decline = [&](Truth found) {
    return Outcome::declined(
        found == Truth::no ? "shape-mismatch" : "unproven",
        text("{} ({}) must become {} groups of whole channels, and then get its shape back, but "
             "becomes {} and {}",
             x, analysis.type(x), scales->size(), analysis.type(grouped), analysis.type(back)));
  };
  const Shape* whole = analysis.shape(x);
  const Shape* parts = analysis.shape(grouped);
  if (!whole || !parts || !analysis.shape(back)) return decline(Truth::unknown);
  if (whole->size() < 3 || parts->size() < 3) return decline(Truth::no);
  const int64_t groups = scales->size(), channels = (*whole)[1].value().value_or(0);
  if (channels == 0 || channels > kMostChannels) return decline(Truth::unknown);
  if (groups == 0 || channels % groups != 0 || biases->size() != groups) return decline(Truth::no);
  for (const Truth same : {equal((*parts)[0], (*whole)[0]), equal((*parts)[1], groups),
                           equal(*analysis.shape(back), *whole)})
    if (same != Truth::yes) return decline(same);

  norm = {x, back, groups, instance_norm.float_or("epsilon", 1e-5F), {}, {}};
  const auto width = static_cast<size_t>(channels / groups);
  for (const double scale : scales->reals()) norm.scale.insert(norm.scale.end(), width, scale);
  for (const double bias : biases->reals()) norm.bias.insert(norm.bias.end(), width, bias);
  while (absorb_next_step(analysis, norm)) {
  }
  return Outcome::ok();
}

}  // namespace graft::surgeons
