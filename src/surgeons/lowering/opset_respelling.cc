#include "surgeons/lowering/opset_respelling.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "ops/schema.h"
#include "ops/signature.h"
#include "ops/version_converter.h"
#include "rewrite/opset_change.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

// These bear only on types that came with them, and a node of such a type is refused anyway.
bool is_inert(std::string_view op, const std::string& name, const AttributeValue& value) {
  if (const auto* steps = std::get_if<Ints>(&value); steps && name == "dilations")
    return std::ranges::all_of(*steps, [](int64_t step) { return step == 1; });
  return name == "saturate" || name == "round_mode" || (op == "Range" && name == "stash_type");
}

std::string setting_of(const std::string& name, const AttributeValue& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return text("{} = {}", name, *number);
  if (const auto* word = std::get_if<std::string>(&value))
    return text("{} = {}", name, quote(*word));
  return name;
}

Outcome splice_substitute(Edit& edit, const Node& node, const Substitute& substitute,
                          Inputs& results) {
  std::vector<const Node*> copies;
  GRAFT_TRY(edit.splice(
      {*substitute.graph, substitute.arguments, substitute.attributes, label(node) + "/",
       [&](const Node&, const Node& copy) { copies.push_back(&copy); }},
      results));
  // The engine takes a copy on trust.
  for (const Node* copy : copies)
    if (const auto violation = schema_violation(edit.analysis().of(*copy)))
      return Outcome::declined("opset", *violation);
  if (!results.empty() && results[0]) make_heir(*results[0]->producer(), node);
  return Outcome::ok();
}

Outcome replace_each(Edit& edit, const Node& node, const Inputs& results) {
  for (size_t slot = 0; slot < node.output_count(); ++slot) {
    if (node.output(slot) && slot < results.size() && results[slot]) {
      GRAFT_TRY(edit.replace(node.output(slot), results[slot]));
    } else if (node.output_is_used(slot)) {
      return Outcome::declined("extra-output", text("nothing would give {}", node.output(slot)));
    }
  }
  return Outcome::ok();
}

}  // namespace

Respelling::Respelling(Rewriter& rewriter, Match& match, Edit& staged, const Callers& callers,
                       int64_t from)
    : m(match),
      edit(staged),
      node(match.root()),
      rewriter_(rewriter),
      callers_(callers),
      from_(from),
      op_(node.op_type),
      inputs_(node.inputs()),
      attributes_(node.attributes),
      outputs_(node.output_count()) {}

Outcome Respelling::prove_well_formed() const {
  const size_t required = find_signature(node.op(), from_)->least_inputs;
  // Before opset 13, exporters left out the inputs of Resize that it does not read.
  for (size_t slot = 0; slot < (node.is("Resize") && from_ > 10 ? 1 : required); ++slot)
    if (!input(slot)) return m.decline("malformed", "it lacks input {}", slot);
  if (!node.output()) return m.decline("malformed", "it has no output");
  return Outcome::ok();
}

Outcome Respelling::read_rank(size_t slot, int64_t& rank) const {
  const Shape* shape = m.shape(input(slot));
  if (!shape)
    return m.decline("unproven", "opset {} needs the rank of {}, but {}", m.opset(), input(slot),
                     m.analysis().explain_unknown(input(slot)));
  rank = std::ssize(*shape);
  return Outcome::ok();
}

Outcome Respelling::read_dtype(size_t slot, DType& known) const {
  known = dtype(slot);
  if (known != DType::undefined) return Outcome::ok();
  return m.decline("unproven", "opset {} needs the type of {}, which is unknown", m.opset(),
                   input(slot));
}

Outcome Respelling::read_list(size_t slot, Ints& list) const {
  list.clear();
  if (!input(slot) || static_size(edit, input(slot), 0) == 0) return Outcome::ok();
  const Tensor* known = m.constant(input(slot));
  if (!known || !is_integer(known->dtype()))
    return m.decline("not-constant", "in opset {}, {} would have to be a constant", m.opset(),
                     input(slot));
  list = known->ints();
  return Outcome::ok();
}

AttributeValue Respelling::attribute(std::string_view name) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return {};
  std::optional<AttributeValue> value = callers_.value_of(node, *found);
  if (!value) disputed_ = name;
  return value.value_or(AttributeValue());
}

void Respelling::become(std::string op) {
  op_ = std::move(op);
  is_changed_ = true;
}

void Respelling::set_input(size_t slot, const Value* value) {
  if (input(slot) == value) return;
  inputs_.resize(std::max(inputs_.size(), slot + 1));
  inputs_[slot] = value;
  is_changed_ = true;
}

void Respelling::set(const std::string& name, AttributeValue value) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found != attributes_.end() && found->reference.empty() && are_equal(found->value, value))
    return;
  drop(name);
  attributes_.push_back({name, std::move(value)});
  is_changed_ = true;
}

void Respelling::drop(std::string_view name) {
  if (std::erase_if(attributes_, [&](const Attribute& each) { return each.name == name; }) > 0)
    is_changed_ = true;
}

Outcome Respelling::keep_outputs(size_t count) {
  for (; outputs_ > count; --outputs_) {
    if (node.output_is_used(outputs_ - 1))
      return lacks(text("its output {}", node.output(outputs_ - 1)));
    is_changed_ = true;
  }
  return Outcome::ok();
}

const Value* Respelling::staged() {
  return edit.node(std::string_view(op_), inputs_, attributes_, {true}).output();
}

Outcome Respelling::replace_by(const Inputs& results) {
  is_replaced_ = true;
  return replace_each(edit, node, results);
}

std::vector<Type> Respelling::output_types() const {
  std::vector<Type> types;
  for (size_t slot = 0; slot < node.output_count(); ++slot) {
    const Value* output = node.output(slot);
    // The analysis would misread an operator from before opset 7.
    types.push_back(output && from_ < kOldestKnownOpset ? output->declared.type : m.type(output));
  }
  return types;
}

Outcome Respelling::ask_onnx() {
  if (has_attribute_references(node))
    return m.decline("unproven", "its attributes are set by the calls of its function");
  Substitute substitute;
  try {
    substitute = converted_by_onnx(m.analysis().of(node), output_types(), from_, m.opset());
  } catch (const Error& error) {
    return m.decline("converter", "ONNX's converter cannot take it to opset {}: {}", m.opset(),
                     error.what());
  }
  return replace_by_graph(substitute);
}

Outcome Respelling::replace_by_graph(const Substitute& substitute) {
  Inputs given, results;
  GRAFT_TRY(splice_substitute(edit, node, substitute, given));
  auto next = given.begin();
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    results.push_back(node.output(slot) && next != given.end() ? *next++ : nullptr);
  return replace_by(results);
}

void Respelling::remark(Fidelity fidelity, std::string code, std::string message) {
  rewriter_.remark({fidelity, std::move(code), std::move(message)});
}

Outcome Respelling::lacks(const std::string& what) const {
  return m.decline("opset", "opset {} has no way to say {}", m.opset(), what);
}

Outcome Respelling::fit_attributes() {
  const Signature* before = find_signature(node.op(), from_);
  const Signature* after = find_signature(std::string_view(op_), m.opset());
  if (!after) return m.decline("opset", "opset {} has no {}", m.opset(), op_);
  for (const Attribute& given : Attributes(attributes_)) {
    if (after->attributes.contains(given.name)) continue;
    const AttributeValue value = attribute(given.name);
    const bool is_default = std::holds_alternative<std::monostate>(value) ||
                            (before && before->attributes.contains(given.name) &&
                             are_equal(value, before->attributes.at(given.name).fallback));
    if (!is_default && !is_inert(op_, given.name, value))
      return lacks(setting_of(given.name, value));
    drop(given.name);
  }
  for (; inputs_.size() > after->most_inputs && !inputs_.back(); is_changed_ = true)
    inputs_.pop_back();
  return keep_outputs(after->most_outputs);
}

Outcome Respelling::finish() {
  if (!is_replaced_) GRAFT_TRY(fit_attributes());
  if (!disputed_.empty())
    return m.decline("unproven", "the calls of its function disagree on {}", quote(disputed_));
  if (is_replaced_) return Outcome::ok();

  const Node* result = &node;
  if (is_changed_) {
    if (!node.subgraphs().empty()) return lacks("what it does with its graph");
    std::vector<bool> outputs;
    for (size_t slot = 0; slot < outputs_; ++slot) outputs.push_back(node.output(slot) != nullptr);
    result = &edit.node(std::string_view(op_), inputs_, attributes_, outputs);
  }
  const NodeFacts view = m.analysis().of(*result);
  std::optional<std::string> violation = schema_violation(view);
  if (!violation) violation = type_violation(view, output_types());
  if (violation) return Outcome::declined("opset", *violation);
  return is_changed_ ? edit.replace(node, *result) : Outcome::declined(std::string(kUnchanged), {});
}

Outcome by_onnx(Respelling& r) { return r.ask_onnx(); }

// It had the type of the data before opset 10.
Outcome drop_mask_of_dropout(Respelling& r) { return r.keep_outputs(1); }

Outcome refuse_batched_scan(Respelling& r) {
  return r.m.decline("opset", "in opset 8 alone, Scan has an axis for the batch");
}

Outcome assume_no_negative_class(Respelling& r) {
  const Tensor* known = r.m.constant(r.input(0));
  if (!known || std::ranges::any_of(known->reals(), [](double index) { return index < 0; }))
    r.remark(Fidelity::assumes, "negative-class",
             "OneHot gets no negative index, which counts from the end only from opset 11 on");
  return Outcome::ok();
}

Outcome fit_mask_to_keys(Respelling& r) {
  constexpr size_t kKey = 1, kMask = 3, kPastKey = 4;
  constexpr int64_t kPaddedSince = 24;
  Edit& edit = r.edit;
  const Value *mask = r.input(kMask), *key = r.input(kKey), *past = r.input(kPastKey);
  const Shape* shape = r.m.shape(mask);
  if (!mask || (shape && shape->empty())) return Outcome::ok();
  const auto tokens = [&](const Value* keys) {
    const Shape* sizes = r.m.shape(keys);
    return sizes && sizes->size() > 1 ? sizes->end()[-2] : Dim::blank();
  };
  const Dim width = shape ? shape->back() : Dim::blank();
  const bool goes_up = r.m.opset() >= kPaddedSince;
  if (equal(width, past ? tokens(key) + tokens(past) : tokens(key)) == Truth::yes ||
      (goes_up && width.value() > 1))
    return Outcome::ok();

  const Value* total = build::size_of(edit, key, -2);
  if (past) total = fold(edit, "Add", {total, build::size_of(edit, past, -2)});
  if (goes_up) {
    r.set_input(kMask, edit.op("Expand", {mask, total}));
    return Outcome::ok();
  }
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(kMask, dtype));
  const Value* missing = fold(edit, "Sub", {total, build::size_of(edit, mask, -1)});
  const double hidden = is_float(dtype) ? -std::numeric_limits<double>::infinity() : 0;
  r.set_input(kMask, pad_end(edit, mask, -1, missing, edit.scalar(dtype, hidden)));
  return Outcome::ok();
}

Outcome by_schema_body(Match& m, Edit& edit) {
  Substitute body;
  try {
    body = schema_body(m.analysis().of(m.root()));
  } catch (const Error& error) {
    return m.decline("unproven", "opset {} has no {}, and {}", m.opset() - 1, m.root().op(),
                     error.what());
  }
  Inputs results;
  GRAFT_TRY(splice_substitute(edit, m.root(), body, results));
  return replace_each(edit, m.root(), results);
}

}  // namespace graft::lowering
