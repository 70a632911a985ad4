#include "rules/replacement.h"

#include <algorithm>

#include "base/strings.h"
#include "rules/attributes.h"
#include "rules/body.h"

namespace graft::rules {
namespace {

// A variable can hold a weight, which is not loaded to be converted.
constexpr int64_t kMostElementsCast = 1024;

Remark read_remark(const NodeText& node) {
  const bool assumes = node.op_type == "Assumes";
  if (!assumes && node.op_type != "Approximates")
    throw node.place.mistake(text("a replacement cannot have {}", node.op()),
                             suggest(node.op_type, {"Assumes", "Approximates"}));
  check_attribute_names(node, {"code", "message"});
  const AttributeValue* code = directive_attribute(node, "code", std::string());
  const AttributeValue* message = directive_attribute(node, "message", std::string());
  if (!code || !message) throw node.place.mistake(text("{} needs a code and a message", node.op()));
  return {assumes ? Fidelity::assumes : Fidelity::approximate,
          printable(std::get<std::string>(*code)), printable(std::get<std::string>(*message))};
}

// As in any ONNX function, a variable that holds nothing takes its default, or is left out.
Outcome resolve(Match& m, const FunctionText& function, const NodeText& node,
                const RuleBindings& bindings, Attributes& result) {
  for (const auto& [name, value, variable, carried] : node.attributes) {
    Attribute attribute{name, value};
    if (const auto size = bindings.sizes.find(variable); size != bindings.sizes.end()) {
      if (!size->second.value())
        return m.decline("unproven", "the size {} must be a number, and is {}", variable,
                         size->second);
      attribute.value = *size->second.value();
    } else if (!variable.empty()) {
      attribute.value = bindings.attributes.at(variable);
      if (!is_set(attribute.value) && function.parameters.contains(variable))
        attribute.value = function.parameters.at(variable);
    }
    check_attribute_kind(node, attribute, m.root().graph().opsets().version(node.domain));
    if (is_set(attribute.value)) result.push_back(std::move(attribute));
  }
  return Outcome::ok();
}

// `CastLike` is how a rule writes a number for any dtype. Working it out here leaves a plain
// constant, in opsets that lack the operator too.
const Value* cast_numbers(Match& m, Edit& edit, const Inputs& inputs) {
  const Tensor* tensor = m.constant(inputs[0]);
  const DType to = m.dtype(inputs[1]);
  if (!tensor || tensor->size() > kMostElementsCast) return nullptr;
  if (tensor->dtype() == DType::int64 && (to == DType::int64 || is_float(to)))
    return edit.constant(Tensor::from_ints(to, tensor->shape(), tensor->ints()));
  if (!is_float(tensor->dtype()) || !is_float(to)) return nullptr;
  return edit.constant(Tensor::from_reals(to, tensor->shape(), written_numbers(*tensor)));
}

}  // namespace

Replacement::Replacement(FunctionText function, const Recognizer& pattern)
    : function_(std::move(function)) {
  check_body(function_);
  const FunctionText& other = pattern.function();
  if (function_.inputs.size() != other.inputs.size() ||
      function_.outputs.size() != other.outputs.size())
    throw function_.place.mistake(
        text("the replacement must have {} inputs and {} outputs, as its pattern has",
             other.inputs.size(), other.outputs.size()));
  const std::vector<std::string> variables = pattern.variables();
  for (const NodeText& node : function_.nodes) {
    if (is_directive(node)) remarks_.push_back(read_remark(node));
    for (const Attribute& attribute : node.attributes)
      if (!attribute.reference.empty() && std::ranges::count(variables, attribute.reference) == 0)
        throw node.place.mistake(text("the pattern does not bind @{}", attribute.reference),
                                 suggest(attribute.reference, variables));
  }
}

Outcome Replacement::stage(Match& m, const FunctionText& pattern, const RuleBindings& bindings,
                           Edit& edit) const {
  std::map<std::string, const Value*> values;
  std::set<std::string> literals;
  for (size_t i = 0; i < pattern.inputs.size(); ++i)
    values[function_.inputs[i]] = bindings.values.at(pattern.inputs[i]);

  for (const NodeText& node : function_.nodes) {
    if (is_directive(node)) continue;
    Attributes attributes;
    GRAFT_TRY(resolve(m, function_, node, bindings, attributes));
    Inputs inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : values.at(name));
    const std::string& first = node.outputs.front();
    const bool casts_literal = node.op() == "CastLike" && literals.contains(node.inputs[0]);
    if (node.op() == "Constant") {
      const std::optional<Tensor> tensor =
          attributes.empty() ? std::nullopt
                             : constant_tensor(attributes[0].name, attributes[0].value);
      if (!tensor)
        return m.decline("attribute", "@{} holds no {}", node.attributes[0].reference,
                         node.attributes[0].name);
      values[first] = edit.constant(*tensor, first);
      literals.insert(first);
    } else if (node.op() == "Identity") {
      values[first] = inputs[0];
    } else if (const Value* cast = casts_literal ? cast_numbers(m, edit, inputs) : nullptr) {
      values[first] = cast;
    } else {
      std::vector<bool> present;
      for (const std::string& name : node.outputs) present.push_back(!name.empty());
      const Node& staged = edit.node(node.op(), inputs, std::move(attributes), present);
      for (size_t slot = 0; slot < present.size(); ++slot)
        values[node.outputs[slot]] = staged.output(slot);
    }
  }

  for (const auto& [fidelity, code, message, sites] : remarks_)
    fidelity == Fidelity::assumes ? edit.assume(code, message) : edit.approximate(code, message);
  for (size_t i = 0; i < pattern.outputs.size(); ++i) {
    const auto original = bindings.values.find(pattern.outputs[i]);
    if (original != bindings.values.end())
      GRAFT_TRY(edit.replace(original->second, values.at(function_.outputs[i])));
  }
  return Outcome::ok();
}

}  // namespace graft::rules
