#pragma once

#include <string>
#include <vector>

#include "io/function_text.h"

// What is checked of the body of a pattern and of a replacement alike.
namespace graft::rules {

/// The domain of nodes that compute nothing, but say something about the rule.
inline constexpr std::string_view kDirectiveDomain = "graft";

inline bool is_directive(const NodeText& node) { return node.domain == kDirectiveDomain; }

/// Each value is defined once and before it is read, and each standard operator is written as
/// some opset has it. Throws `UsageError`.
void check_body(const FunctionText& function);

/// The node has no attribute but these. Throws `UsageError`.
void check_attribute_names(const NodeText& node, const std::vector<std::string>& permitted);

/// Null if the node does not have it. Throws `UsageError` if it is of another type than `kind`.
const AttributeValue* directive_attribute(const NodeText& node, std::string_view name,
                                          const AttributeValue& kind);

/// Throws `UsageError` if a standard operator takes another type for this attribute.
void check_attribute_kind(const NodeText& node, const Attribute& attribute, int64_t version);

}  // namespace graft::rules
