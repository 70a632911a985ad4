#include "rules/attributes.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/strings.h"
#include "graft/text.h"
#include "tensor/storage.h"

namespace graft::rules {
namespace {

using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

template <class T>
constexpr bool kIsList =
    std::is_same_v<T, Ints> || std::is_same_v<T, Floats> || std::is_same_v<T, Strings>;
template <class T>
constexpr bool kIsSingle = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;

template <class T>
std::string describe_single(const T& item) {
  if constexpr (std::is_arithmetic_v<T>) {
    return text("{}", item);
  } else {
    return quote(item);
  }
}

double as_written(float number) {
  const std::string shortest = text("{}", number);
  double widened = number;
  std::from_chars(shortest.data(), shortest.data() + shortest.size(), widened);
  return widened;
}

}  // namespace

bool same_value(const AttributeValue& a, const AttributeValue& b) {
  const auto same = [&]<class T>(const T& first) {
    const T& second = std::get<T>(b);
    if constexpr (kIsSingle<T> || kIsList<T>) {
      return first == second;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return first.dtype() == second.dtype() && first.shape() == second.shape() &&
             content_digest(first) == content_digest(second);
    } else {
      return std::is_same_v<T, std::monostate>;
    }
  };
  return a.index() == b.index() && std::visit(same, a);
}

std::string describe_value(const AttributeValue& value) {
  const auto describe = [&]<class T>(const T& held) -> std::string {
    if constexpr (kIsSingle<T>) {
      return describe_single(held);
    } else if constexpr (kIsList<T>) {
      Strings items;
      for (const auto& item : held) items.push_back(describe_single(item));
      return "[" + join(items) + "]";
    } else {
      return describe_kind(value);
    }
  };
  return std::visit(describe, value);
}

std::string describe_kind(const AttributeValue& value) {
  if (!is_set(value)) return "absent";
  if (std::holds_alternative<int64_t>(value)) return "an integer";
  if (std::holds_alternative<float>(value)) return "a float";
  if (std::holds_alternative<std::string>(value)) return "a string";
  if (std::holds_alternative<Ints>(value)) return "a list of integers";
  if (std::holds_alternative<Floats>(value)) return "a list of floats";
  if (std::holds_alternative<Strings>(value)) return "a list of strings";
  return std::holds_alternative<Tensor>(value) ? "a tensor" : "a graph or a set of tensors";
}

std::optional<Tensor> constant_tensor(std::string_view key, const AttributeValue& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor && key == "value") return *tensor;
  if (const auto* integer = std::get_if<int64_t>(&value); integer && key == "value_int")
    return Tensor::from_ints(DType::int64, {}, {*integer});
  if (const auto* list = std::get_if<Ints>(&value); list && key == "value_ints")
    return Tensor::from_ints(DType::int64, {std::ssize(*list)}, *list);
  if (const auto* real = std::get_if<float>(&value); real && key == "value_float")
    return Tensor::from_reals(DType::float32, {}, {*real});
  if (const auto* list = std::get_if<Floats>(&value); list && key == "value_floats")
    return Tensor::from_reals(DType::float32, {std::ssize(*list)}, {list->begin(), list->end()});
  return std::nullopt;
}

AttributeValue constant_attribute(std::string_view key, const Tensor& tensor) {
  if (key == "value") return tensor;
  const bool is_list = key.ends_with('s');
  if (is_list ? tensor.shape().size() != 1 : tensor.size() != 1) return {};
  if (key.starts_with("value_int")) {
    if (!is_integer(tensor.dtype())) return {};
    return is_list ? AttributeValue(tensor.ints()) : tensor.ints().front();
  }
  if (!is_float(tensor.dtype())) return {};
  Floats floats;
  for (const double number : tensor.reals())
    if (floats.emplace_back(static_cast<float>(number)) != number) return {};
  return is_list ? AttributeValue(floats) : floats.front();
}

std::vector<double> written_numbers(const Tensor& tensor) {
  std::vector<double> numbers = tensor.reals();
  if (tensor.dtype() == DType::float32)
    for (double& number : numbers) number = as_written(static_cast<float>(number));
  return numbers;
}

}  // namespace graft::rules
