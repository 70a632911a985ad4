#include "rules/body.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "ops/schema.h"
#include "ops/signature.h"
#include "rules/attributes.h"

namespace graft::rules {
namespace {

// Matching recurses over the pattern.
constexpr size_t kMostNodes = 256;

UsageError wrong_kind(const NodeText& node, const Attribute& attribute,
                      const AttributeValue& kind) {
  return node.place.mistake(
      text("the attribute {} of {} must be {}, and is {}", attribute.name, node.op(),
           describe_kind(kind), describe_kind(attribute.value)),
      std::holds_alternative<float>(kind) ? "a float has a decimal point: 1.0" : "");
}

void check_constant(const NodeText& node) {
  check_attribute_names(node, {"value", "value_float", "value_floats", "value_int", "value_ints"});
  if (node.attributes.size() != 1 || node.outputs.size() != 1)
    throw node.place.mistake("a Constant has one attribute and one output");
  const Attribute& only = node.attributes.front();
  if (only.reference.empty() && !constant_tensor(only.name, only.value))
    throw node.place.mistake(text("{} cannot be {}", only.name, describe_kind(only.value)));
}

// The opset of the model is not known yet, so any version of the operator will do.
void check_standard(const NodeText& node) {
  std::set<std::string> names;
  bool exists = false, has_that_arity = false;
  for (int64_t version = 1; version <= newest_known_opset(); ++version) {
    const Signature* signature = find_signature(node.op(), version);
    if (!signature) continue;
    exists = true;
    has_that_arity = has_that_arity || (node.inputs.size() >= signature->least_inputs &&
                                        node.inputs.size() <= signature->most_inputs &&
                                        node.outputs.size() <= signature->most_outputs);
    for (const auto& [name, parameter] : signature->attributes) names.insert(name);
  }
  if (!exists) {
    // All of ONNX is too long a list to print.
    const std::string hint = suggest(node.op_type, standard_operators());
    throw node.place.mistake(text("ONNX has no operator {}", quote(node.op_type)),
                             hint.substr(0, hint.find('?') + 1));
  }
  if (!has_that_arity)
    throw node.place.mistake(text("{} cannot have {} inputs and {} outputs", node.op(),
                                  node.inputs.size(), node.outputs.size()));
  check_attribute_names(node, {names.begin(), names.end()});
  for (const Attribute& attribute : node.attributes)
    check_attribute_kind(node, attribute, newest_known_opset());
}

}  // namespace

void check_body(const FunctionText& function) {
  if (function.nodes.size() > kMostNodes)
    throw function.place.mistake(text("a function of a rule has at most {} nodes", kMostNodes));
  std::vector<std::string> defined;
  const auto define = [&](const std::string& name, const Place& place) {
    if (std::ranges::count(defined, name) > 0)
      throw place.mistake(text("{} is defined twice", quote(name)));
    defined.push_back(name);
  };
  const auto require = [&](const std::string& name, const Place& place) {
    if (std::ranges::count(defined, name) == 0)
      throw place.mistake(text("{} is not defined", quote(name)), suggest(name, defined));
  };

  for (const std::string& name : function.inputs) define(name, function.place);
  for (const NodeText& node : function.nodes) {
    for (const std::string& name : node.inputs)
      if (!name.empty() || is_directive(node)) require(name, node.place);
    for (const std::string& name : node.outputs)
      if (!name.empty()) define(name, node.place);
    if (is_directive(node) != node.outputs.empty())
      throw node.place.mistake(
          text("{} must have {} output", node.op(), is_directive(node) ? "no" : "an"));
    if (node.domain.empty() && !find_runtime_op(node.op())) check_standard(node);
    if (node.op() == "Constant") check_constant(node);
  }
  for (const std::string& name : function.outputs) require(name, function.place);
  for (const TypeText& type : function.types) require(type.value, function.place);
}

void check_attribute_names(const NodeText& node, const std::vector<std::string>& permitted) {
  for (const Attribute& attribute : node.attributes)
    if (std::ranges::count(permitted, attribute.name) == 0)
      throw node.place.mistake(text("{} has no attribute {}", node.op(), quote(attribute.name)),
                               suggest(attribute.name, permitted));
}

const AttributeValue* directive_attribute(const NodeText& node, std::string_view name,
                                          const AttributeValue& kind) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  if (found == node.attributes.end()) return nullptr;
  if (found->value.index() != kind.index()) throw wrong_kind(node, *found, kind);
  return &found->value;
}

void check_attribute_kind(const NodeText& node, const Attribute& attribute, int64_t version) {
  const Signature* signature = find_signature(node.op(), version);
  if (!signature || !signature->attributes.contains(attribute.name)) return;
  const AttributeValue& kind = signature->attributes.at(attribute.name).kind;
  if (is_set(kind) && is_set(attribute.value) && kind.index() != attribute.value.index())
    throw wrong_kind(node, attribute, kind);
}

}  // namespace graft::rules
