#include "rewrite/commit.h"

#include <algorithm>
#include <ranges>

#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "ops/schema.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

bool is_returned_by(const Graph& graph, const Value& value) {
  return value.is_output() && std::ranges::any_of(value.uses(), [&](const Use& use) {
           return use.node == &graph.sink();
         });
}

// What can be written down of a type: other tools take equal names for equal sizes.
Type recordable(Type type) {
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    Dim& size = (*type.shape)[axis];
    if (!size.value() && !(is_plain(size) && as_symbol(size))) size = Dim::blank();
  }
  return type;
}

// ONNX's inference stops at an operator that it does not know, unless its types are recorded.
void list_type(Value& value, const Type& type) {
  if (value.listed_at || value.is_output()) return;
  value.declared = {recordable(type)};
  value.listed_at = UINT32_MAX;
}

// A nested graph may leave its outputs without a type, but the checker wants to find one in both
// branches of an `If` or in neither.
void declare_nested_output(Value& value, DType dtype) {
  Graph& graph = value.graph();
  if (!graph.parent() || !value.is_output()) return;
  const auto fellows = graph.parent()->is("If") ? graph.parent()->subgraphs() : std::vector{&graph};
  for (const auto& [reader, slot] : value.uses())
    for (Graph* fellow : fellows)
      if (reader == &graph.sink() && slot < fellow->output_declarations.size() &&
          fellow->output_declarations[slot].type == Type{})
        fellow->output_declarations[slot].type.dtype = dtype;
}

void import_domain(Opsets& opsets, std::string_view domain) {
  if (opsets.version(domain) == 0) opsets.imports.push_back({std::string(domain), 1});
}

}  // namespace

Commit::Commit(Edit& edit)
    : edit_(edit), engine_(edit.engine_), root_(edit.root_), graph_(root_.graph()) {}

Outcome Commit::check() {
  for (const Remark& remark : edit_.remarks_)
    if (engine_.exact() && remark.fidelity != Fidelity::exact)
      return Outcome::declined(
          "not-exact", "only exact rewrites are permitted, and with this one " + remark.message);
  GRAFT_TRY(plan_replacements());
  select_needed_nodes();
  for (const Node* node : nodes_) GRAFT_TRY(check_node(*node));
  for (const Replacement& replacement : replacements_) GRAFT_TRY(check_type(replacement));
  return plan_order();
}

Outcome Commit::plan_replacements() {
  if (edit_.replacements_.empty())
    throw Error(text("a rewrite at {} succeeded, but replaces nothing", root_));
  for (const auto& [original, value] : edit_.replacements_) {
    if (&original->graph() != &graph_)
      return Outcome::declined("crosses-graphs",
                               text("{} belongs to an enclosing graph", original));
    if (original == value) continue;
    Value* returned = value;
    // An output keeps its name, which only a value that has no such duty of its own can take.
    const bool taken = std::ranges::count(replacements_, value, &Replacement::returned) > 0;
    const bool can_be_named = &value->graph() == &graph_ && !value->is_input() && !taken &&
                              !is_returned_by(graph_, *value) &&
                              (value->producer() || value->name.empty());
    if (is_returned_by(graph_, *original) && !can_be_named) {
      const Node* copy = produced_by(original, "Identity");
      if (copy && copy->input(0) == value) {
        if (std::ranges::all_of(original->uses(),
                                [&](const Use& use) { return use.node == &graph_.sink(); }))
          continue;
        returned = nullptr;
      } else {
        edit_.node("Identity", {value}, {}, {true});
        returned = edit_.nodes_.back()->output();
      }
    }
    replacements_.push_back({original, value, returned});
  }
  if (!replacements_.empty()) return Outcome::ok();
  return Outcome::declined("graph-output",
                           text("{} is needed to give a graph output its name", root_));
}

void Commit::select_needed_nodes() {
  std::unordered_set<const Node*> needed;
  for (const Replacement& replacement : replacements_)
    needed.insert({replacement.value->producer(),
                   replacement.returned ? replacement.returned->producer() : nullptr});
  for (Node* node : std::views::reverse(edit_.nodes_)) {
    if (!needed.contains(node)) continue;
    nodes_.push_back(node);
    for (const Value* input : node->inputs())
      if (input) needed.insert(input->producer());
  }
  std::ranges::reverse(nodes_);
}

Outcome Commit::check_node(const Node& node) const {
  const NodeFacts view = engine_.analysis().of(node);
  const RuntimeOp* runtime = find_runtime_op(node);
  if (!runtime) {
    const auto violation = node.op().domain.empty() ? schema_violation(view) : std::nullopt;
    return violation ? Outcome::declined("opset", *violation) : Outcome::ok();
  }
  for (const Attribute& attribute : node.attributes)
    if (std::ranges::find(runtime->attributes, attribute.name) == runtime->attributes.end())
      return Outcome::declined("unknown-attribute", text("{} is not known to take the attribute {}",
                                                         node.op(), quote(attribute.name)));
  if (node.input_count() > runtime->most_inputs || node.output_count() > runtime->most_outputs)
    return Outcome::declined("extra-input",
                             text("{} is not known to take {} inputs and {} outputs", node.op(),
                                  node.input_count(), node.output_count()));
  const DType dtype = view.dtype(0);
  if (dtype != DType::undefined &&
      std::ranges::find(runtime->dtypes, dtype) == runtime->dtypes.end())
    return Outcome::declined("dtype", text("{} does not take {}", node.op(), dtype));
  if (!provider_runs(engine_.provider(), node.op(), dtype))
    return Outcome::declined("no-kernel", text("the {} provider has no {} kernel for {}",
                                               engine_.provider(), dtype, node.op()));
  return Outcome::ok();
}

Outcome Commit::check_type(const Replacement& replacement) const {
  const Type& before = engine_.analysis().type(replacement.original);
  const Type& after = engine_.analysis().type(replacement.value);
  const bool known = before.dtype != DType::undefined && after.dtype != DType::undefined;
  if ((known && before.dtype != after.dtype) ||
      (before.shape && after.shape && equal(*before.shape, *after.shape) == Truth::no))
    return Outcome::declined("type-mismatch", text("{} is {}, and its replacement would be {}",
                                                   replacement.original, before, after));
  return Outcome::ok();
}

Outcome Commit::plan_order() {
  // The nodes already in the graph that the replacements are computed from.
  std::unordered_set<const Node*> sources;
  position_ = &root_;
  const auto depend_on = [&](const Value* value) {
    const Node* source = value ? value->producer() : nullptr;
    if (!source || !source->is_linked() || &source->graph() != &graph_) return;
    sources.insert(source);
    if (!source->precedes(*position_)) position_ = &Graph::next(*source);
  };
  for (const Replacement& replacement : replacements_) depend_on(replacement.value);
  for (const Node* node : nodes_) std::ranges::for_each(node->inputs(), depend_on);

  // Only nodes between a replaced value and that position are searched, which keeps edits local.
  std::unordered_set<const Node*> seen;
  const auto displace_readers = [&](const Value* value) {
    if (!value) return;
    for (const Use& use : value->uses()) {
      Node* reader = enclosing_in(graph_, use.node);
      if (reader && reader->precedes(*position_) && seen.insert(reader).second)
        displaced_.push_back(reader);
    }
  };
  for (const Replacement& replacement : replacements_) displace_readers(replacement.original);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows
  for (size_t done = 0; done < displaced_.size(); ++done) {
    const Node& node = *displaced_[done];
    if (sources.contains(&node))
      return Outcome::declined(
          "cycle",
          text("the replacement needs {}, which itself depends on what is replaced", node));
    for (size_t slot = 0; slot < node.output_count(); ++slot) displace_readers(node.output(slot));
  }
  std::ranges::sort(displaced_, [](const Node* a, const Node* b) { return a->precedes(*b); });
  return Outcome::ok();
}

StagedRewrite Commit::describe(std::string_view surgeon, std::vector<const Node*> matched) const {
  StagedRewrite staged{surgeon, root_, std::move(matched), {}, edit_.remarks_, engine_.analysis()};
  for (const Replacement& replacement : replacements_)
    staged.replacements.emplace_back(replacement.original, replacement.value);
  return staged;
}

void Commit::substitute(const Replacement& replacement) {
  const auto& [original, value, returned] = replacement;
  const bool is_named_output = is_returned_by(graph_, *original);
  for (const Use& use : std::vector(original->uses()))
    if (Value* read = use.node == &graph_.sink() ? returned : value)
      use.node->set_input(use.slot, read);
  if (value->name.empty()) engine_.analysis().inherit(value, original);

  Value* heir = is_named_output ? returned : value;
  if (!heir || original->is_input() || &heir->graph() != &graph_ ||
      !(is_named_output || heir->name.empty()))
    return;
  heir->name = std::exchange(original->name, {});
  heir->declared = original->declared;
  heir->listed_at = std::exchange(original->listed_at, std::nullopt);
}

std::vector<Node*> Commit::apply() {
  const std::string site = label(root_);
  engine_.names();  // Collected now, while the graph is whole.
  for (const Replacement& replacement : replacements_) substitute(replacement);
  for (Node* node : nodes_) graph_.insert_before(*position_, *node);
  for (Node* node : displaced_) graph_.insert_before(*position_, *node);

  std::vector<Value*> suspects;
  for (const Replacement& replacement : replacements_)
    suspects.insert(suspects.end(), {replacement.original, replacement.value});
  erase_unused(std::move(suspects));
  std::erase_if(nodes_, [](const Node* node) { return !node->is_linked(); });

  name_new_parts(site);
  for (const Node* node : nodes_) {
    import_domain(graph_.opsets(), node->op().domain);
    import_domain(graph_.model().opsets, node->op().domain);
  }
  for (const Remark& remark : edit_.remarks_) engine_.remark(remark);
  return nodes_;
}

void Commit::name_new_parts(const std::string& site) {
  Names& names = engine_.names();
  const bool names_nodes = !root_.name.empty();
  // A new node is the heir of the erased one whose output it replaces, and the root has first
  // choice.
  std::ranges::rotate(replacements_, std::ranges::find(replacements_, &root_, [](const auto& each) {
                        return each.original->producer();
                      }));
  for (const auto& [original, value, returned] : replacements_) {
    Node* before = original->producer();
    Node* after = value->producer();
    const bool survives = before ? before->is_linked() : original->initializer() != nullptr;
    if (survives && original->name.empty())
      original->name = names.for_value(value->name + "/unused");
    if (!before || survives || std::ranges::find(nodes_, after) == nodes_.end() ||
        !after->name.empty())
      continue;
    after->name = std::exchange(before->name, {});
    if (after->carried.empty()) after->carried = before->carried;
  }
  for (const auto& [value, hint] : edit_.constants_)
    if (!value->uses().empty() && value->name.empty()) value->name = names.for_value(hint);

  for (Node* node : nodes_) {
    const std::string hint = site + "/" + node->op_type;
    if (names_nodes && node->name.empty()) node->name = names.for_node(hint);
    for (size_t slot = 0; slot < node->output_count(); ++slot) {
      Value* output = node->output(slot);
      if (!output) continue;
      if (output->name.empty()) output->name = names.for_value(hint + "_output");
      const Type& type = engine_.analysis().type(output);
      if (type.dtype == DType::undefined || is_in_function(graph_)) continue;
      if (!node->op().domain.empty() || find_runtime_op(*node)) list_type(*output, type);
      declare_nested_output(*output, type.dtype);
    }
  }
}

}  // namespace graft
