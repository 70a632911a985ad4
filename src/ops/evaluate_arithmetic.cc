// Constant evaluation of the operators that compute. Integers are exact; floats are computed in
// double and rounded once.
#include <algorithm>
#include <cmath>
#include <map>

#include "ops/evaluate.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

using Reals = std::vector<double>;

template <class T>
std::vector<T> elements(const Tensor& tensor) {
  if constexpr (std::is_integral_v<T>) {
    return tensor.ints();
  } else {
    return tensor.reals();
  }
}

Tensor make(DType dtype, const Ints& shape, const Ints& v) {
  return Tensor::from_ints(dtype, shape, v);
}
Tensor make(DType dtype, const Ints& shape, const Reals& v) {
  return Tensor::from_reals(dtype, shape, v);
}

template <class T>
std::optional<std::vector<T>> spread(const Tensor* tensor, const Ints& shape) {
  const auto offsets = tensor ? broadcast_offsets(tensor->shape(), shape) : std::nullopt;
  if (!offsets) return std::nullopt;
  const std::vector<T> source = elements<T>(*tensor);
  std::vector<T> result;
  result.reserve(offsets->size());
  for (const size_t offset : *offsets) result.push_back(source[offset]);
  return result;
}

template <class T>
using Binary = std::optional<T> (*)(T, T);

int64_t wrapped(uint64_t bits) { return static_cast<int64_t>(bits); }
uint64_t bits_of(int64_t number) { return static_cast<uint64_t>(number); }
bool divides(int64_t a, int64_t b) { return b != 0 && (a != INT64_MIN || b != -1); }

template <class T>
Binary<T> find_binary(std::string_view op) {
  using R = std::optional<T>;
  static const std::map<std::string_view, Binary<T>> table = [] {
    // Runtimes disagree on the minimum and maximum of a NaN.
    std::map<std::string_view, Binary<T>> ops = {
        {"Min", [](T a, T b) { return std::isunordered(a, b) ? R() : std::min(a, b); }},
        {"Max", [](T a, T b) { return std::isunordered(a, b) ? R() : std::max(a, b); }},
        {"Equal", [](T a, T b) { return R(a == b); }},
        {"Less", [](T a, T b) { return R(a < b); }},
        {"LessOrEqual", [](T a, T b) { return R(a <= b); }},
        {"Greater", [](T a, T b) { return R(a > b); }},
        {"GreaterOrEqual", [](T a, T b) { return R(a >= b); }},
    };
    if constexpr (std::is_integral_v<T>) {
      ops["Add"] = [](T a, T b) { return R(wrapped(bits_of(a) + bits_of(b))); };
      ops["Sub"] = [](T a, T b) { return R(wrapped(bits_of(a) - bits_of(b))); };
      ops["Mul"] = [](T a, T b) { return R(wrapped(bits_of(a) * bits_of(b))); };
      ops["Div"] = [](T a, T b) { return divides(a, b) ? a / b : R(); };
      ops["fmod"] = [](T a, T b) { return divides(a, b) ? a % b : R(); };
      ops["Mod"] = [](T a, T b) {
        return divides(a, b) ? a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0) : R();
      };
      ops["And"] = [](T a, T b) { return R(a && b); };
      ops["Or"] = [](T a, T b) { return R(a || b); };
      ops["Xor"] = [](T a, T b) { return R(!a != !b); };
    } else {
      ops["Add"] = [](T a, T b) { return R(a + b); };
      ops["Sub"] = [](T a, T b) { return R(a - b); };
      ops["Mul"] = [](T a, T b) { return R(a * b); };
      ops["Div"] = [](T a, T b) { return R(a / b); };
      ops["fmod"] = [](T a, T b) { return R(std::fmod(a, b)); };
      ops["Pow"] = [](T a, T b) { return R(std::pow(a, b)); };
    }
    ops["Sum"] = ops["ReduceSum"] = ops["Add"];
    ops["ReduceProd"] = ops["Mul"];
    ops["ReduceMin"] = ops["Min"];
    ops["ReduceMax"] = ops["Max"];
    return ops;
  }();
  const auto found = table.find(op);
  return found == table.end() ? nullptr : found->second;
}

template <class T>
auto find_unary(std::string_view op) -> T (*)(T) {
  static const auto table = []() -> std::map<std::string_view, T (*)(T)> {
    if constexpr (std::is_integral_v<T>) {
      return {{"Neg", [](T x) { return wrapped(0 - bits_of(x)); }},
              {"Abs", [](T x) { return x < 0 ? wrapped(0 - bits_of(x)) : x; }},
              {"Not", [](T x) { return T(x == 0); }}};
    } else {
      return {{"Neg", [](T x) { return -x; }},
              {"Abs", [](T x) { return std::abs(x); }},
              {"Ceil", [](T x) { return std::ceil(x); }},
              {"Cos", [](T x) { return std::cos(x); }},
              {"Erf", [](T x) { return std::erf(x); }},
              {"Exp", [](T x) { return std::exp(x); }},
              {"Floor", [](T x) { return std::floor(x); }},
              {"Log", [](T x) { return std::log(x); }},
              {"Reciprocal", [](T x) { return 1 / x; }},
              {"Relu", [](T x) { return std::max(x, 0.0); }},
              {"Sigmoid", [](T x) { return 1 / (1 + std::exp(-x)); }},
              {"Sin", [](T x) { return std::sin(x); }},
              {"Sqrt", [](T x) { return std::sqrt(x); }},
              {"Tanh", [](T x) { return std::tanh(x); }}};
    }
  }();
  const auto found = table.find(op);
  return found == table.end() ? nullptr : found->second;
}

template <class T>
class Evaluator {
 public:
  using Result = std::optional<std::vector<T>>;

  Evaluator(const NodeFacts& view, const Ints& shape) : view_(view), shape_(shape) {}

  Result run() const {
    const Node& node = view_.node;
    const std::string_view op = node.int_or("fmod", 0) ? std::string_view("fmod") : node.op_type;
    if (const Binary<T> binary = find_binary<T>(op))
      return op.starts_with("Reduce") ? reduce(binary) : fold_inputs(binary);
    if (const auto unary = find_unary<T>(op)) {
      Result result = input(0);
      if (result) std::ranges::transform(*result, result->begin(), unary);
      return result;
    }
    if (node.is("Clip") && node.attributes.empty()) return clip();
    if (node.is("Where")) return where();
    if (node.is("Range")) return range();
    if (node.is("Trilu")) return trilu();
    return std::nullopt;
  }

 private:
  Result input(size_t slot) const { return spread<T>(view_.constant(slot), shape_); }

  static Result combine(Result left, const Result& right, Binary<T> op) {
    for (size_t i = 0; left && right && i < left->size(); ++i) {
      const std::optional<T> result = op((*left)[i], (*right)[i]);
      if (!result) return std::nullopt;
      (*left)[i] = *result;
    }
    return right ? left : std::nullopt;
  }

  Result fold_inputs(Binary<T> op) const {
    Result result = input(0);
    for (size_t slot = 1; slot < view_.inputs.size(); ++slot)
      result = combine(std::move(result), input(slot), op);
    return result;
  }

  Result clip() const {
    Result result = input(0);
    if (view_.node.input(1)) result = combine(std::move(result), input(1), find_binary<T>("Max"));
    if (view_.node.input(2)) result = combine(std::move(result), input(2), find_binary<T>("Min"));
    return result;
  }

  Result where() const {
    const Result condition = input(0);
    const Result otherwise = input(2);
    Result result = input(1);
    if (!condition || !otherwise || !result) return std::nullopt;
    for (size_t i = 0; i < result->size(); ++i)
      if ((*condition)[i] == 0) (*result)[i] = (*otherwise)[i];
    return result;
  }

  Result range() const {
    const Result start = input(0);
    const Result delta = input(2);
    Result steps(std::in_place, static_cast<size_t>(shape_.at(0)));
    for (size_t i = 0; i < steps->size(); ++i) (*steps)[i] = static_cast<T>(i);
    return combine(combine(steps, delta, find_binary<T>("Mul")), start, find_binary<T>("Add"));
  }

  Result trilu() const {
    const auto diagonal = view_.node.input(1) ? view_.ints(1) : Ints{0};
    Result result = input(0);
    if (!result || shape_.size() < 2 || !diagonal || diagonal->size() != 1) return std::nullopt;
    const bool upper = view_.node.int_or("upper", 1) != 0;
    for (int64_t i = 0; i < std::ssize(*result); ++i) {
      const int64_t above = i % shape_.back() - i / shape_.back() % shape_[shape_.size() - 2];
      if (upper ? above < diagonal->front() : above > diagonal->front())
        (*result)[static_cast<size_t>(i)] = 0;
    }
    return result;
  }

  Result reduce(Binary<T> op) const {
    const Tensor& data = *view_.constant(0);
    if (data.size() == 0) return std::nullopt;
    Ints kept = data.shape();
    const std::vector<size_t> axes = *view_.reduced_axes();
    for (const size_t axis : axes) kept[axis] = 1;
    const std::vector<size_t> targets = *broadcast_offsets(kept, data.shape());
    const std::vector<T> source = elements<T>(data);
    std::vector<T> result;
    for (size_t i = 0; i < source.size(); ++i) {
      const bool first = targets[i] == result.size();
      const std::optional<T> next = first ? source[i] : op(result[targets[i]], source[i]);
      if (!next) return std::nullopt;
      (first ? result.emplace_back() : result[targets[i]]) = *next;
    }
    return result;
  }

  const NodeFacts& view_;
  const Ints& shape_;
};

std::optional<Tensor> cast(const Tensor& source, DType to) {
  if (!is_float(source.dtype())) return make(to, source.shape(), source.ints());
  const Reals numbers = source.reals();
  const Tensor result = make(to, source.shape(), numbers);
  // ONNX leaves a float that does not fit the integer type undefined.
  const auto survives = [](double before, double after) { return std::trunc(before) == after; };
  if (is_integer(to) && !std::ranges::equal(numbers, result.reals(), survives)) return std::nullopt;
  return result;
}

template <class T>
std::optional<Tensor> compute(const NodeFacts& view, DType dtype, const Ints& shape) {
  const auto result = Evaluator<T>(view, shape).run();
  return result ? std::optional(make(dtype, shape, *result)) : std::nullopt;
}

}  // namespace

std::optional<Tensor> evaluate_arithmetic(const NodeFacts& view, DType dtype, const Ints& shape) {
  // uint64 does not fit the int64 that integers are computed in.
  const auto fits = [](DType type) { return is_numeric(type) && type != DType::uint64; };
  for (size_t slot = 0; slot < view.inputs.size(); ++slot)
    if (view.inputs[slot] && !fits(view.dtype(slot))) return std::nullopt;
  if (!fits(dtype)) return std::nullopt;
  if (view.node.is("Cast") || view.node.is("CastLike")) return cast(*view.constant(0), dtype);
  return is_float(view.dtype(view.node.is("Where") ? 1 : 0)) ? compute<double>(view, dtype, shape)
                                                             : compute<int64_t>(view, dtype, shape);
}

}  // namespace graft
