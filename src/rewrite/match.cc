#include "graft/match.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/engine.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

// The value of an expression over the names that a match has bound.
Dim evaluated(const Dim& expression, const std::map<std::string, Dim>& names) {
  return substitute(expression, [&](const Symbol& symbol) {
    const auto bound = names.find(symbol.name);
    if (bound == names.end())
      throw Error(text("a shape condition uses {} before anything has bound it", symbol.name));
    return bound->second;
  });
}

std::string describe_reader(const Use& use) {
  return is_sink(*use.node) ? "is a graph output" : text("is also read by {}", *use.node);
}

}  // namespace

size_t Match::slot_of(Ref operand, Var reader) const {
  const Inputs inputs = node(reader).inputs();
  return static_cast<size_t>(std::ranges::find(inputs, (*this)[operand]) - inputs.begin());
}

const Options& Match::options() const { return engine_.options(); }
bool Match::exact() const { return engine_.exact(); }
const std::string& Match::provider() const { return engine_.provider(); }
Analysis& Match::analysis() const { return engine_.analysis(); }
const Type& Match::type(Ref ref) const { return analysis().type((*this)[ref]); }
const Shape* Match::shape(Ref ref) const { return analysis().shape((*this)[ref]); }
const Tensor* Match::constant(Ref ref) const { return analysis().constant((*this)[ref]); }
std::optional<double> Match::scalar(Ref ref) const { return analysis().scalar((*this)[ref]); }
std::string Match::describe(Ref ref) const { return text("{} ({})", (*this)[ref], type(ref)); }

Outcome Match::proved() {
  ++progress_;
  return Outcome::ok();
}

Outcome Match::unproven(Ref ref, std::string_view needed) const {
  return decline("unproven", "{} must {}, but {}", describe(ref), needed,
                 analysis().explain_unknown((*this)[ref]));
}

Outcome Match::prove_single_use(Ref ref) {
  const std::vector<Use>& uses = (*this)[ref]->uses();
  if (uses.size() <= 1) return proved();
  const auto outside = std::ranges::find_if(uses, [&](const Use& use) {
    return use.node != &root_ &&
           std::ranges::find(bindings_, use.node, &Binding::node) == bindings_.end();
  });
  return decline("used-elsewhere", "{} {}", (*this)[ref],
                 describe_reader(outside == uses.end() ? uses.back() : *outside));
}

Outcome Match::prove_self_contained() {
  for (const Binding& inner : bindings_) {
    for (size_t slot = 0; inner.node && inner.node != &root_ && slot < inner.node->output_count();
         ++slot) {
      const Value* output = inner.node->output(slot);
      if (!output) continue;
      for (const Use& use : output->uses())
        if (std::ranges::find(bindings_, use.node, &Binding::node) == bindings_.end())
          return decline("used-elsewhere", "{} {}", output, describe_reader(use));
    }
  }
  return proved();
}

Outcome Match::prove_shape(Ref ref, std::string_view spec) {
  if (!spec.starts_with('[') || !spec.ends_with(']'))
    throw Error(text("{} is not a shape condition", quote(spec)));
  std::vector<std::string_view> wanted = split_list(spec.substr(1, spec.size() - 2));
  const bool open = !wanted.empty() && wanted.front() == "...";
  if (open) wanted.erase(wanted.begin());
  const Shape* actual = shape(ref);
  if (!actual) return unproven(ref, text("have the shape {}", spec));
  if (open ? actual->size() < wanted.size() : actual->size() != wanted.size())
    return decline("shape-mismatch", "{} must have rank {}{}", describe(ref), wanted.size(),
                   open ? " or more" : "");

  std::optional<Outcome> doubt;
  for (size_t i = 0, axis = actual->size() - wanted.size(); i < wanted.size(); ++i, ++axis) {
    if (wanted[i] == "_") continue;
    const std::optional<Dim> expression = parse_dim(wanted[i]);
    if (!expression) throw Error(text("{} is not a shape condition", quote(spec)));
    const Symbol* name = as_symbol(*expression);
    if (name && name->kind == Symbol::Kind::named &&
        dims_.try_emplace(name->name, (*actual)[axis]).second)
      continue;
    const Dim size = evaluated(*expression, dims_);
    const Truth same = equal((*actual)[axis], size);
    if (same == Truth::no)
      return decline("shape-mismatch", "{} must have size {} on axis {}", describe(ref), size,
                     axis);
    if (same == Truth::unknown && !doubt)
      doubt = unproven(ref, text("have size {} on axis {}", size, axis));
  }
  return doubt ? *doubt : proved();
}

Outcome Match::prove_dtype(Ref ref, const std::vector<DType>& permitted) {
  if (dtype(ref) == DType::undefined)
    return decline("unproven", "the type of {} is unknown", (*this)[ref]);
  if (std::ranges::find(permitted, dtype(ref)) != permitted.end()) return proved();
  std::vector<std::string> names;
  names.reserve(permitted.size());
  for (const DType each : permitted) names.push_back(to_string(each));
  return decline("dtype", "{} must be {}", describe(ref), join(names, " or "));
}

Outcome Match::prove_same_dtype(Ref ref, Ref like) {
  GRAFT_TRY(prove_dtype(like, {dtype(like)}));
  return prove_dtype(ref, {dtype(like)});
}

Outcome Match::prove_constant(Ref ref) {
  if (constant(ref)) return proved();
  const Value* value = (*this)[ref];
  const bool overridable = value && value->is_input() && value->initializer();
  return decline("not-constant", "{} must be a constant{}", describe(ref),
                 overridable ? ", but it is also a graph input, which callers can override" : "");
}

Outcome Match::prove_number(Ref ref, double expected, Ref data) {
  const std::optional<double> found = scalar(ref);
  if (!found)
    return decline("wrong-constant", "{} must be the single number {:.8g}", describe(ref),
                   expected);
  // A number that the dtype holds must be exact; any other may be rounded either way.
  const DType type = dtype(ref);
  const bool representable = !is_float(type) || round_to(DType::bfloat16, expected) == expected;
  if (!(std::abs(*found - expected) <= (representable ? 0 : std::abs(expected) * epsilon_of(type))))
    return decline("wrong-constant", "{} is {:.8g} and must be {:.8g}", (*this)[ref], *found,
                   expected);
  return prove_broadcasts_into(ref, data);
}

Outcome Match::prove_broadcasts_into(Ref ref, Ref data) {
  const Shape* small = shape(ref);
  const Shape* large = shape(data);
  if (small && small->empty()) return proved();
  if (!small || !large) return unproven(small ? data : ref, "have a known rank");
  const auto widens = [&] {
    return decline("shape-mismatch", "{} would widen {}", describe(ref), describe(data));
  };
  if (small->size() > large->size()) return widens();
  for (size_t i = 1; i <= small->size(); ++i) {
    const Dim& size = (*small)[small->size() - i];
    const Dim& into = (*large)[large->size() - i];
    if (equal(broadcast(into, size), into) == Truth::yes) continue;
    return into == 1 && size.value() ? widens()
                                     : unproven(ref, text("not widen {}", describe(data)));
  }
  return proved();
}

Outcome Match::prove_last_axis(int64_t axis, Ref data) {
  if (axis == -1) return proved();
  if (axis >= 0 && !shape(data)) return unproven(data, text("have rank {}", axis + 1));
  if (axis >= 0 && axis == std::ssize(*shape(data)) - 1) return proved();
  return decline("axis", "axis {} is not the last of {}", axis, describe(data));
}

Outcome Match::prove_attributes_among(const Node& node,
                                      std::initializer_list<std::string_view> understood) {
  for (const Attribute& attribute : node.attributes)
    if (std::ranges::find(understood, attribute.name) == understood.end())
      return decline("unknown-attribute", "{} has the attribute {}, which the rewrite cannot keep",
                     node, quote(attribute.name));
  return proved();
}

Outcome Match::prove_outputs_unused(const Node& node, size_t first_slot) {
  for (size_t slot = first_slot; slot < node.output_count(); ++slot)
    if (node.output_is_used(slot))
      return decline("extra-output", "output {} of {}, {}, is used", slot, node, node.output(slot));
  return proved();
}

}  // namespace graft
