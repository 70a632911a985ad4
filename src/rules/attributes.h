#pragma once

#include <string>

#include "graft/node.h"

// Attribute values as rules compare, convert and show them.
namespace graft::rules {

inline bool is_set(const AttributeValue& value) { return value.index() != 0; }

/// Graphs and sparse tensors are never the same.
bool same_value(const AttributeValue& a, const AttributeValue& b);

std::string describe_value(const AttributeValue& value);
/// Such as "a list of integers".
std::string describe_kind(const AttributeValue& value);

/// The value that the attribute `key` of a `Constant` stands for, if it is of that key's type.
std::optional<Tensor> constant_tensor(std::string_view key, const AttributeValue& value);

/// The reverse: `tensor` as that attribute. Not set if that would change a number.
AttributeValue constant_attribute(std::string_view key, const Tensor& tensor);

/// The numbers of a tensor. A float32 is taken to be the decimal that was written, so that 0.1
/// is also 0.1 in double precision.
std::vector<double> written_numbers(const Tensor& tensor);

}  // namespace graft::rules
