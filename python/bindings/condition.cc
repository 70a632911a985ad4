// Everything that Python is given is a copy, so that a callback may keep it.
#include "condition.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/symbolic.h"
#include "tensor/numbers.h"

namespace nb = nanobind;

namespace graft::python {
namespace {

nb::object size_of(const Dim& size) {
  if (size.value()) return nb::int_(*size.value());
  return is_plain(size) ? nb::object(decoded(to_string(size))) : nb::none();
}

nb::tuple value_of(std::string_view name, const Type& type, const Tensor* constant) {
  nb::list sizes;
  for (const Dim& size : type.shape.value_or(Shape())) sizes.append(size_of(size));
  return nb::make_tuple(
      decoded(name), type.dtype == DType::undefined ? nb::none() : nb::cast(to_string(type.dtype)),
      type.shape ? nb::object(nb::tuple(sizes)) : nb::none(),
      constant ? nb::cast(Tensor(*constant)) : nb::none());
}

nb::object attribute_of(const AttributeValue& value) {
  const auto convert = []<class T>(const T& held) -> nb::object {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, Ints> ||
                  std::is_same_v<T, std::vector<float>>) {
      return nb::cast(held);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return decoded(held);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      nb::list words;
      for (const std::string& word : held) words.append(decoded(word));
      return words;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return value_of("", {held.dtype(), Shape(held.shape().begin(), held.shape().end())}, &held);
    } else {
      return nb::none();
    }
  };
  return std::visit(convert, value);
}

}  // namespace

nb::str decoded(std::string_view bytes) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

void bind_constant(nb::module_& module) {
  nb::class_<Tensor>(module, "Constant").def("elements", [](const Tensor& tensor) {
    if (!is_numeric(tensor.dtype()))
      throw Error(text("the elements of a {} tensor cannot be read as numbers", tensor.dtype()));
    return is_float(tensor.dtype()) ? nb::cast(tensor.reals()) : nb::cast(tensor.ints());
  });
}

RuleCondition condition_from(nb::handle check) {
  if (check.is_none()) return {};
  return [check](Match& m, const RuleBindings& bindings) {
    const nb::gil_scoped_acquire gil;
    nb::dict values, attributes, sizes;
    for (const auto& [name, value] : bindings.values)
      values[decoded(name)] = value_of(value->name, m.type(value), m.constant(value));
    for (const auto& [name, value] : bindings.attributes)
      attributes[decoded(name)] = attribute_of(value);
    for (const auto& [name, size] : bindings.sizes) sizes[decoded(name)] = size_of(size);
    const nb::object reason = check(bindings.surgeon, values, attributes, sizes);
    return reason.is_none() ? Outcome::ok()
                            : Outcome::declined("condition", nb::cast<std::string>(reason));
  };
}

}  // namespace graft::python
