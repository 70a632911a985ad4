#include "rules/conditions.h"

#include "base/strings.h"
#include "ir/symbolic.h"
#include "rules/body.h"

namespace graft::rules {
namespace {

void check_bound(const Dim& size, const std::set<std::string>& bound, const Place& place) {
  for (const Term& term : Polynomial::terms(size)) {
    for (const SymbolPtr& factor : term.factors) {
      if (factor->kind == Symbol::Kind::floor_div) {
        check_bound(factor->args[0], bound, place);
      } else if (!bound.contains(factor->name)) {
        throw place.mistake(text("the size {} is used before it is bound", factor->name),
                            "a name is bound where it first stands alone in a shape");
      }
    }
  }
}

// Follows `Match::prove_shape`, so that a mistake shows even if the pattern never matches.
void bind_sizes(std::string_view shape, std::set<std::string>& bound, const Place& place) {
  const auto malformed = [&] {
    return place.mistake(text("{} is not a shape", quote(shape)), "one is \"[..., S, _, 3*H]\"");
  };
  if (!shape.starts_with('[') || !shape.ends_with(']')) throw malformed();
  const std::vector<std::string_view> items = split_list(shape.substr(1, shape.size() - 2));
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i] == "_" || (i == 0 && items[i] == "...")) continue;
    const std::optional<Dim> size = parse_dim(items[i]);
    if (!size) throw malformed();
    if (const Symbol* name = as_symbol(*size); name && name->kind == Symbol::Kind::named)
      bound.insert(name->name);
    check_bound(*size, bound, place);
  }
}

}  // namespace

Conditions::Conditions(const FunctionText& pattern) {
  for (const auto& [value, dtype, shape] : pattern.types)
    add({value, dtype == DType::undefined ? std::vector<DType>() : std::vector{dtype}, shape},
        pattern.place);
  for (const NodeText& node : pattern.nodes) {
    if (!is_directive(node)) continue;
    if (node.inputs.empty()) throw node.place.mistake(text("{} needs a value", node.op()));
    if (node.op_type == "Require") {
      read_requirement(node);
    } else if (node.op_type == "Shared") {
      check_attribute_names(node, {});
      shared_.insert(node.inputs.begin(), node.inputs.end());
    } else {
      throw node.place.mistake(text("a pattern cannot have {}", node.op()),
                               suggest(node.op_type, {"Require", "Shared"}));
    }
  }
}

void Conditions::read_requirement(const NodeText& node) {
  using Strings = std::vector<std::string>;
  check_attribute_names(node, {"dtypes", "shape", "constant"});
  Requirement requirement;
  if (const auto* names = directive_attribute(node, "dtypes", Strings())) {
    for (const std::string& name : std::get<Strings>(*names)) {
      const std::optional<DType> dtype = parse_dtype(name);
      if (!dtype) throw node.place.mistake(text("{} is not an ONNX type", quote(name)));
      requirement.dtypes.push_back(*dtype);
    }
  }
  if (const auto* shape = directive_attribute(node, "shape", std::string()))
    requirement.shape = std::get<std::string>(*shape);
  if (const auto* constant = directive_attribute(node, "constant", int64_t{}))
    requirement.constant = std::get<int64_t>(*constant) != 0;
  for (const std::string& value : node.inputs) {
    requirement.value = value;
    add(requirement, node.place);
  }
}

void Conditions::add(Requirement requirement, const Place& place) {
  if (!requirement.shape.empty()) bind_sizes(requirement.shape, sizes_, place);
  requirements_.push_back(std::move(requirement));
}

Outcome Conditions::prove(Match& m, RuleBindings& bindings) const {
  for (const auto& [name, dtypes, shape, constant] : requirements_) {
    const auto found = bindings.values.find(name);
    if (found == bindings.values.end())
      return m.decline("unproven", "the model leaves out the output that the rule calls {}",
                       quote(name));
    if (constant) GRAFT_TRY(m.prove_constant(found->second));
    if (!dtypes.empty()) GRAFT_TRY(m.prove_dtype(found->second, dtypes));
    if (!shape.empty()) GRAFT_TRY(m.prove_shape(found->second, shape));
  }
  for (const std::string& name : sizes_) bindings.sizes.emplace(name, m.dim(name));
  return Outcome::ok();
}

}  // namespace graft::rules
