#include "rules/recognizer.h"

#include <algorithm>

#include "ops/facts.h"
#include "ops/operators.h"
#include "ops/signature.h"
#include "rules/attributes.h"
#include "rules/body.h"
#include "tensor/numbers.h"

namespace graft::rules {
namespace {

FunctionText checked(FunctionText function) {
  check_body(function);
  return function;
}

bool is_operator(const NodeText& node) { return !is_directive(node) && node.op() != "Constant"; }

bool broadcasts_two_inputs(const Node& node) {
  return node.input_count() == 2 && has_trait(node.op(), Trait::broadcasts);
}

AttributeValue default_of(const Node& node, const std::string& name) {
  const Signature* signature =
      find_signature(node.op(), node.graph().opsets().version(node.op().domain));
  return signature && signature->attributes.contains(name) ? signature->attributes.at(name).fallback
                                                           : AttributeValue();
}

AttributeValue effective(const Node& node, const std::string& name) {
  const Attribute* attribute = node.attribute(name);
  return attribute ? attribute->value : default_of(node, name);
}

// An axis may be counted from either end. That of OneHot is one of its output.
bool is_same_axis(const Match& m, const Node& node, const AttributeValue& a,
                  const AttributeValue& b) {
  const auto* first = std::get_if<int64_t>(&a);
  const auto* second = std::get_if<int64_t>(&b);
  const Shape* shape = m.shape(node.input(0));
  if (!first || !second || !shape || !node.op().domain.empty() || node.is("OneHot")) return false;
  const std::optional<size_t> axis = normalize_axis(*first, shape->size());
  return axis && axis == normalize_axis(*second, shape->size());
}

Outcome prove_attribute(Match& m, const Node& node, const std::string& name,
                        const AttributeValue& wanted) {
  const AttributeValue found = effective(node, name);
  if (same_value(found, wanted) || (name == "axis" && is_same_axis(m, node, found, wanted)))
    return Outcome::ok();
  return m.decline("attribute", "the attribute {} of {} is {} and must be {}", quote(name), node,
                   describe_value(found), describe_value(wanted));
}

Outcome bind_variable(Match& m, const std::string& name, const AttributeValue& value,
                      RuleBindings& bindings) {
  if (std::holds_alternative<Graph*>(value) || std::holds_alternative<std::vector<Graph*>>(value))
    return m.decline("attribute", "@{} would hold a graph, which a rule cannot move", name);
  const auto [known, is_new] = bindings.attributes.try_emplace(name, value);
  if (is_new || same_value(known->second, value)) return Outcome::ok();
  return m.decline("attribute", "@{} is {} in one place and {} in another", name,
                   describe_value(known->second), describe_value(value));
}

// A number that the rule writes is met by the nearest one in the constant's own dtype.
Outcome prove_numbers(Match& m, const Value* value, const Attribute& written) {
  const Tensor wanted = *constant_tensor(written.name, written.value);
  const Tensor& found = *m.constant(value);
  const auto differs = [&] {
    return m.decline("wrong-constant", "{} must be {}", m.describe(value),
                     written.name == "value" ? "the rule's tensor" : describe_value(written.value));
  };
  if (written.name == "value") return same_value(found, wanted) ? Outcome::ok() : differs();
  const bool fits = wanted.shape().empty() ? found.size() == 1 : found.shape() == wanted.shape();
  if (!fits || !is_numeric(found.dtype())) return differs();
  if (is_integer(wanted.dtype()) && is_integer(found.dtype()))
    return found.ints() == wanted.ints() ? Outcome::ok() : differs();
  std::vector<double> numbers = written_numbers(wanted);
  if (wanted.shape().empty()) return m.prove_number(value, numbers.front(), value);
  for (double& number : numbers) number = round_to(found.dtype(), number);
  return found.reals() == numbers ? Outcome::ok() : differs();
}

}  // namespace

Recognizer::Recognizer(FunctionText function)
    : function_(checked(std::move(function))), conditions_(function_) {
  const auto& nodes = function_.nodes;
  const auto last = std::find_if(nodes.rbegin(), nodes.rend(), is_operator);
  if (last == nodes.rend()) throw function_.place.mistake("the pattern has no operator");
  pattern_.root(compile(static_cast<size_t>(nodes.rend() - last) - 1, 0));
  for (const NodeText& node : nodes)
    for (const Attribute& attribute : node.attributes)
      if (!attribute.reference.empty()) attribute_variables_.insert(attribute.reference);
  check_complete();
}

Var Recognizer::compile(size_t node, size_t slot) {
  if (const auto known = operators_[node].find(slot); known != operators_[node].end())
    return known->second;
  std::vector<Operand> operands;
  for (const std::string& name : function_.nodes[node].inputs)
    operands.push_back(name.empty() ? absent : Operand(compile_input(name, node)));
  return operators_[node][slot] = pattern_.op(function_.nodes[node].op(), operands, slot);
}

Var Recognizer::compile_input(const std::string& name, size_t reader) {
  for (size_t node = 0; node < reader; ++node) {
    const std::vector<std::string>& outputs = function_.nodes[node].outputs;
    const auto slot = std::ranges::find(outputs, name);
    if (slot == outputs.end()) continue;
    if (is_operator(function_.nodes[node]))
      return compile(node, static_cast<size_t>(slot - outputs.begin()));
    return literals_.emplace_back(Literal{node, reader, pattern_.constant(name)}).var;
  }
  if (!inputs_.contains(name)) inputs_[name] = pattern_.value(name);
  return inputs_[name];
}

void Recognizer::check_complete() const {
  std::vector<std::string> computed;
  for (size_t index = 0; index < function_.nodes.size(); ++index) {
    const NodeText& node = function_.nodes[index];
    if (is_operator(node))
      computed.insert(computed.end(), node.outputs.begin(), node.outputs.end());
    if (!is_directive(node) && !operators_.contains(index) &&
        std::ranges::count(literals_, index, &Literal::node) == 0)
      throw node.place.mistake(text("this {} does not lead to the pattern's last node", node.op()),
                               "matching starts at the last node and follows its inputs");
  }
  const Place& place = function_.place;
  for (const std::string& name : function_.inputs)
    if (!inputs_.contains(name))
      throw place.mistake(text("the pattern does not read its input {}", quote(name)));
  for (const std::string& name : function_.outputs) {
    if (std::ranges::count(computed, name) == 0)
      throw place.mistake(text("the output {} is not computed by an operator", quote(name)));
    if (std::ranges::count(function_.outputs, name) > 1)
      throw place.mistake(text("the output {} is listed twice", quote(name)));
  }
  const NodeText& root = function_.nodes[operators_.rbegin()->first];
  if (std::ranges::find_first_of(root.outputs, function_.outputs) == root.outputs.end())
    throw root.place.mistake("the last node must give an output of the pattern");
  for (const std::string& name : attribute_variables_)
    if (conditions_.sizes().contains(name))
      throw place.mistake(text("{} names both an attribute and a size", quote(name)));
}

std::vector<std::string> Recognizer::variables() const {
  std::vector<std::string> names(attribute_variables_.begin(), attribute_variables_.end());
  names.insert(names.end(), conditions_.sizes().begin(), conditions_.sizes().end());
  return names;
}

const Node& Recognizer::matched(const Match& m, size_t node) const {
  return m.node(operators_.at(node).begin()->second);
}

Outcome Recognizer::prove(Match& m, RuleBindings& bindings) const {
  GRAFT_TRY(bind_values(m, bindings));
  for (const Literal& literal : literals_) GRAFT_TRY(prove_literal(m, literal, bindings));
  for (const auto& [node, slots] : operators_) GRAFT_TRY(prove_attributes(m, node, bindings));
  GRAFT_TRY(conditions_.prove(m, bindings));
  return prove_uses(m);
}

Outcome Recognizer::bind_values(Match& m, RuleBindings& bindings) const {
  for (const auto& [name, var] : inputs_) bindings.values[name] = m[var];
  for (const auto& [index, slots] : operators_) {
    const Node& node = matched(m, index);
    for (const auto& [slot, var] : slots)
      if (&m.node(var) != &node)
        return m.decline("different-nodes", "{} must be an output of {}", m[var], node);
    const std::vector<std::string>& names = function_.nodes[index].outputs;
    // The number of outputs decides how a Split cuts.
    if (node.is("Split") && node.output_count() != names.size())
      return m.decline("extra-output", "{} must have {} outputs", node, names.size());
    for (size_t slot = 0; slot < names.size(); ++slot)
      if (node.output(slot) && !names[slot].empty())
        bindings.values[names[slot]] = node.output(slot);
  }
  return Outcome::ok();
}

Outcome Recognizer::prove_attributes(Match& m, size_t node, RuleBindings& bindings) const {
  const Node& found = matched(m, node);
  const Attributes& written = function_.nodes[node].attributes;
  for (const auto& [name, value, variable, carried] : written) {
    if (variable.empty()) {
      GRAFT_TRY(prove_attribute(m, found, name, value));
      continue;
    }
    AttributeValue held = effective(found, name);
    if (!is_set(held) && function_.parameters.contains(variable))
      held = function_.parameters.at(variable);
    GRAFT_TRY(bind_variable(m, variable, held, bindings));
  }
  for (const Attribute& attribute : found.attributes)
    if (std::ranges::count(written, attribute.name, &Attribute::name) == 0)
      GRAFT_TRY(prove_attribute(m, found, attribute.name, default_of(found, attribute.name)));
  return Outcome::ok();
}

Outcome Recognizer::prove_literal(Match& m, const Literal& literal, RuleBindings& bindings) const {
  const NodeText& constant = function_.nodes[literal.node];
  const Attribute& written = constant.attributes.front();
  const Value* value = bindings.values[constant.outputs.front()] = m[literal.var];
  if (written.reference.empty()) {
    GRAFT_TRY(prove_numbers(m, value, written));
  } else {
    const AttributeValue held = constant_attribute(written.name, *m.constant(value));
    if (!is_set(held))
      return m.decline("wrong-constant", "{} does not fit a {}", m.describe(value), written.name);
    GRAFT_TRY(bind_variable(m, written.reference, held, bindings));
  }
  if (written.name != "value_float" && written.name != "value_int") return Outcome::ok();

  // One element of a higher rank is as good as a scalar only where it is broadcast.
  const Node& reader = matched(m, literal.reader);
  const Value* other = reader.input(reader.input(0) == value ? 1 : 0);
  return broadcasts_two_inputs(reader) && other != value ? m.prove_broadcasts_into(value, other)
                                                         : m.prove_shape(value, "[]");
}

Outcome Recognizer::prove_uses(Match& m) const {
  const auto is_inside = [&](const Use& use) {
    return std::ranges::any_of(operators_,
                               [&](const auto& op) { return &matched(m, op.first) == use.node; });
  };
  for (const auto& [index, slots] : operators_) {
    const Node& node = matched(m, index);
    const std::vector<std::string>& names = function_.nodes[index].outputs;
    for (size_t slot = 0; slot < node.output_count(); ++slot) {
      const Value* output = node.output(slot);
      const bool may_escape =
          slot < names.size() && (conditions_.is_shared(names[slot]) ||
                                  std::ranges::count(function_.outputs, names[slot]) > 0);
      if (!output || may_escape) continue;
      const auto outside = std::ranges::find_if_not(output->uses(), is_inside);
      if (outside == output->uses().end()) continue;
      return output->is_output()
                 ? m.decline("used-elsewhere", "{} is a graph output", output)
                 : m.decline("used-elsewhere", "{} is also read by {}", output, *outside->node);
    }
  }
  return Outcome::ok();
}

}  // namespace graft::rules
