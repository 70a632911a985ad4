// MatMul, Gemm and Einsum on constants, all as one sum of products over labelled axes.
#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>

#include "ops/evaluate.h"
#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

// A label for each axis. A letter is a label, and its axes must be of one size. Axes that are
// broadcast have the labels -1, -2 and so on, from the last.
using Labels = Ints;

// Each factor is held in memory, with an offset for each element of the result.
constexpr size_t kMostFactors = 16;

struct Contraction {
  std::vector<Labels> inputs;
  Labels output;
};

Labels batch_then(int64_t batch_axes, const Labels& letters) {
  require(batch_axes >= 0);
  Labels labels(static_cast<size_t>(batch_axes));
  std::iota(labels.begin(), labels.end(), -batch_axes);
  labels.insert(labels.end(), letters.begin(), letters.end());
  return labels;
}

std::map<int64_t, int64_t> sizes_by_label(const Call& call, const Contraction& plan) {
  std::map<int64_t, int64_t> sizes;
  for (size_t slot = 0; slot < plan.inputs.size(); ++slot) {
    const Ints& shape = call.input(slot).shape();
    require(shape.size() == plan.inputs[slot].size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t label = plan.inputs[slot][axis];
      int64_t& size = sizes.try_emplace(label, shape[axis]).first->second;
      if (label < 0 && size == 1) size = shape[axis];
      require(size == shape[axis] || (label < 0 && shape[axis] == 1));
    }
  }
  return sizes;
}

// The offsets in a factor as the labels in `running` go through a space of that shape.
Offsets offsets_along(const Ints& factor, const Labels& labels, const Labels& running,
                      const Ints& space) {
  const Ints own = strides_of(factor);
  Ints strides(running.size());
  for (size_t i = 0; i < running.size(); ++i)
    for (size_t axis = 0; axis < labels.size(); ++axis)
      if (labels[axis] == running[i] && factor[axis] != 1) strides[i] += own[axis];
  return strided_offsets(space, strides);
}

template <class Number>
std::vector<Number> contracted(const Call& call, const Contraction& plan) {
  std::map<int64_t, int64_t> sizes = sizes_by_label(call, plan);
  Ints shape;
  for (const int64_t label : plan.output) {
    require(sizes.contains(label));
    shape.push_back(sizes[label]);
    sizes.erase(label);
  }
  Labels summed;
  Ints summed_shape;
  for (const auto& [label, size] : sizes) {
    require(label >= 0);
    summed.push_back(label);
    summed_shape.push_back(size);
  }
  require(shape == call.shape());
  call.require_small(summed_shape);
  call.require_affordable(extent_of(shape) * extent_of(summed_shape));

  struct Factor {
    std::vector<Number> data;
    Offsets outer;
    Offsets inner;
  };
  std::vector<Factor> factors;
  for (const Labels& labels : plan.inputs) {
    const Ints& own = call.input(factors.size()).shape();
    factors.push_back({call.numbers<Number>(factors.size()),
                       offsets_along(own, labels, plan.output, shape),
                       offsets_along(own, labels, summed, summed_shape)});
  }
  std::vector<Number> sums(factors[0].outer.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    for (size_t k = 0; k < factors[0].inner.size(); ++k) {
      Number product = 1;
      for (const Factor& factor : factors)
        product = times(product, factor.data[factor.outer[i] + factor.inner[k]]);
      sums[i] = plus(sums[i], product);
    }
  }
  return sums;
}

Tensor contraction_result(const Call& call, const Contraction& plan) {
  if (is_float(call.type.dtype)) return call.result(contracted<double>(call, plan));
  return call.result(contracted<int64_t>(call, plan));
}

template <class Number>
Tensor gemm_result(const Call& call, const Contraction& plan, Number alpha, Number beta) {
  std::vector<Number> sums = contracted<Number>(call, plan);
  for (Number& sum : sums) sum = times(alpha, sum);
  if (call.node.input(2)) {
    const std::vector<Number> bias = call.numbers<Number>(2);
    const Offsets offsets = required(broadcast_offsets(call.input(2).shape(), call.shape()));
    for (size_t i = 0; i < sums.size() && beta != 0; ++i)
      sums[i] = plus(sums[i], times(beta, bias[offsets[i]]));
  }
  return call.result(sums);
}

// One term of an equation, in which "..." stands for `batch_axes` axes.
Labels labels_of_term(std::string_view term, int64_t batch_axes) {
  Labels labels;
  const size_t dots = term.find("...");
  for (size_t i = 0; i < term.size(); i += i == dots ? 3 : 1) {
    const auto letter = static_cast<unsigned char>(term[i]);
    require(i == dots || std::isalpha(letter));
    for (const int64_t label : i == dots ? batch_then(batch_axes, {}) : Labels{letter})
      labels.push_back(label);
  }
  return labels;
}

Contraction read_equation(const Call& call) {
  std::string equation(call.node.string_or("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  Contraction plan;
  std::optional<int64_t> batch_axes;
  for (size_t start = 0; start <= left.size();) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int64_t rank = std::ssize(call.input(plan.inputs.size()).shape());
    if (term.find("...") != std::string::npos) {
      const int64_t covered = rank - (std::ssize(term) - 3);
      require(batch_axes.value_or(covered) == covered);
      batch_axes = covered;
    }
    plan.inputs.push_back(labels_of_term(term, batch_axes.value_or(0)));
  }
  require(plan.inputs.size() == call.view.inputs.size() && plan.inputs.size() <= kMostFactors);

  // Without an arrow, the result has the letters that occur once, in order.
  std::string right = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter)
    if (std::ranges::count(left, letter) == 1) right += letter;
  if (arrow != std::string::npos) right = equation.substr(arrow + 2);
  plan.output = labels_of_term(right, batch_axes.value_or(0));
  return plan;
}

}  // namespace

Tensor mat_mul(const Call& call) {
  const int64_t a = std::ssize(call.input(0).shape());
  const int64_t b = std::ssize(call.input(1).shape());
  Contraction plan{{a == 1 ? Labels{'k'} : batch_then(a - 2, {'m', 'k'}),
                    b == 1 ? Labels{'k'} : batch_then(b - 2, {'k', 'n'})},
                   batch_then(std::max<int64_t>({a - 2, b - 2, 0}), {})};
  if (a > 1) plan.output.push_back('m');
  if (b > 1) plan.output.push_back('n');
  return contraction_result(call, plan);
}

Tensor gemm(const Call& call) {
  const int64_t rank = std::ssize(call.input(0).shape());
  const Labels a = call.node.int_or("transA", 0) ? Labels{'k', 'm'} : Labels{'m', 'k'};
  const Labels b = call.node.int_or("transB", 0) ? Labels{'n', 'k'} : Labels{'k', 'n'};
  const Contraction plan =
      rank == 1 ? Contraction{{{'k'}, b}, {'n'}}
                : Contraction{{batch_then(rank - 2, a), b}, batch_then(rank - 2, {'m', 'n'})};
  const double alpha = call.node.float_or("alpha", 1);
  const double beta = call.node.float_or("beta", 1);
  if (is_float(call.type.dtype)) return gemm_result(call, plan, alpha, beta);
  // ONNX does not say how integers are scaled.
  require(alpha == 1 && beta == 1);
  return gemm_result<int64_t>(call, plan, 1, 1);
}

Tensor einsum(const Call& call) { return contraction_result(call, read_equation(call)); }

}  // namespace graft::evaluators
