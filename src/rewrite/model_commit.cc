#include "rewrite/model_commit.h"

#include <algorithm>
#include <set>

#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

using Claim = ModelChanges::Claim;

bool is_in_scope(const Value& value, const Node& reader) {
  return enclosing_in(value.graph(), writable(&reader)) != nullptr;
}

bool reads_value(const Node& node, const Value* value) {
  return std::ranges::count(reads_of(node), value) > 0;
}

int64_t first_ir_version_with(DType dtype) {
  constexpr std::pair<DType, int64_t> kAdditions[] = {{DType::uint2, 13},
                                                      {DType::float8e8m0, 12},
                                                      {DType::float4e2m1, 11},
                                                      {DType::uint4, 10},
                                                      {DType::float8e4m3fn, 9}};
  for (const auto& [first, version] : kAdditions)
    if (dtype >= first) return version;
  return 0;
}

void set_declared_dtype(Value& value, DType dtype) {
  if (value.declared.type != Type{}) value.declared.type.dtype = dtype;
  for (const auto& [reader, slot] : value.uses())
    if (is_sink(*reader) && slot < reader->graph().output_declarations.size())
      reader->graph().output_declarations[slot].type.dtype = dtype;
  int64_t& ir_version = value.graph().model().ir_version;
  ir_version = std::max(ir_version, first_ir_version_with(dtype));
}

DType dtype_of_leaf(const Value& leaf) {
  return leaf.initializer() ? leaf.initializer()->dtype() : leaf.declared.type.dtype;
}

bool is_model_output(const Value& value) {
  return value.is_output() && std::ranges::any_of(value.uses(), [&](const Use& use) {
           return use.node == &value.graph().model().graph().sink();
         });
}

// An input that is returned as it is has one name for both roles, until a copy parts them.
Value* output_apart_from(Value& input) {
  Graph& graph = input.graph();
  Node& copy = *graph.make_node("Identity");
  copy.set_input(0, &input);
  copy.add_output(0)->name = input.name;
  graph.insert_before(graph.sink(), copy);
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot)
    if (graph.sink().input(slot) == &input) graph.sink().set_input(slot, copy.output());
  return copy.output();
}

}  // namespace

Inputs ModelCommit::reads() const {
  Inputs values(changes_.returned.begin(), changes_.returned.end());
  for (const auto& [node, draft] : changes_.amendments)
    for (const Value* input : draft->inputs())
      if (input) values.push_back(input);
  return values;
}

const Node* ModelCommit::draft_of(const Node& node) const {
  const auto found = drafts_.find(&node);
  return found == drafts_.end() ? nullptr : found->second;
}

Outcome ModelCommit::check(const std::vector<Node*>& added, Replaced replaced) {
  replaced_ = std::move(replaced);
  for (const auto& [node, draft] : changes_.amendments)
    if (!drafts_.try_emplace(node, draft).second)
      throw Error(text("one edit amends {} twice", *node));
  for (const auto& amendment : changes_.amendments) GRAFT_TRY(check_reads(amendment));
  for (const Value* value : changes_.returned)
    if (&value->graph() != &engine_.model().graph())
      return Outcome::declined("crosses-graphs", text("{} is not in the main graph", value));
  GRAFT_TRY(check_types());
  for (Value* input : changes_.removed_inputs) GRAFT_TRY(plan_removal(*input, added));
  GRAFT_TRY(plan_names());
  return check_imports();
}

// Whatever a new input needs from later in the graph will move up. That is safe if none of it is
// itself being changed, which also rules out every cycle.
Outcome ModelCommit::check_reads(const ModelChanges::Amendment& amendment) const {
  std::unordered_set<const Node*> seen;
  for (Inputs pending = amendment.draft->inputs(); !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!value) continue;
    if (!is_in_scope(*value, *amendment.node))
      return Outcome::declined("crosses-graphs", text("{} cannot see {}", *amendment.node, value));
    const Node* source = value->producer();
    if (!source || !seen.insert(source).second) continue;
    const Node* reader = enclosing_in(source->graph(), amendment.node);
    if (source->is_linked() && source->precedes(*reader)) continue;
    if (source == reader || draft_of(*source) || replaced_.contains(value))
      return Outcome::declined("cycle", text("{} would need {}, which comes later and changes too",
                                             *amendment.node, *source));
    std::ranges::copy(reads_of(*source), std::back_inserter(pending));
  }
  return Outcome::ok();
}

Outcome ModelCommit::check_readers(const Value& value, DType dtype) const {
  for (const Use& use : value.uses()) {
    const Node* draft = draft_of(*use.node);
    if (!is_sink(*use.node) && (!draft || reads_value(*draft, &value)))
      return Outcome::declined("type-mismatch", text("{} would be {}, which {} does not expect",
                                                     &value, dtype, *use.node));
  }
  return Outcome::ok();
}

Outcome ModelCommit::check_types() const {
  for (const auto& [original, draft] : changes_.stand_ins)
    if (dtype_of_leaf(*original) != dtype_of_leaf(*draft))
      GRAFT_TRY(check_readers(*original, dtype_of_leaf(*draft)));
  for (const auto& [node, draft] : changes_.amendments)
    for (size_t slot = 0; slot < node->output_count(); ++slot)
      if (changes_.retyped.contains(node->output(slot)))
        GRAFT_TRY(check_readers(*node->output(slot), draft->output(slot)->declared.type.dtype));
  return Outcome::ok();
}

// Follows the input through the graph as it will be. All that it still reaches goes with it.
Outcome ModelCommit::plan_removal(Value& input, const std::vector<Node*>& added) {
  std::unordered_set<const Value*> wanted;
  for (const Value* value : reads()) wanted.insert(value);
  for (const auto& [original, value] : replaced_) wanted.insert(value);
  for (const Node* node : added)
    for (const Value* value : reads_of(*node)) wanted.insert(value);

  std::unordered_set<const Node*> seen;
  for (std::vector<Value*> pending = {&input}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (wanted.contains(value) || (is_model_output(*value) && !replaced_.contains(value)))
      return Outcome::declined("used-elsewhere", text("{} is still needed for {}", &input, value));
    changes_.discarded.push_back(value);
    if (replaced_.contains(value)) continue;
    for (const Use& use : value->uses()) {
      Node* reader = is_sink(*use.node) ? use.node->graph().parent() : use.node;
      if (draft_of(*reader) || !seen.insert(reader).second) continue;
      changes_.discarded_nodes.push_back(reader);
      for (size_t slot = 0; slot < reader->output_count(); ++slot)
        if (reader->output(slot)) pending.push_back(reader->output(slot));
    }
  }
  return Outcome::ok();
}

Outcome ModelCommit::plan_names() {
  if (changes_.claims.empty()) return Outcome::ok();
  std::unordered_set<const Value*> staged;
  for (const Claim& claim : changes_.claims)
    if (claim.role == Claim::Role::inner) staged.insert(claim.value);
  std::unordered_map<std::string, Value*> holders;
  for (Value* value : values_of(engine_.model().graph()))
    if (!staged.contains(value)) holders.emplace(value->name, value);
  for (const Value* input : changes_.removed_inputs) holders.erase(input->name);

  // A value that is both an input and an output keeps its name for the role that is not renamed.
  std::unordered_map<const Value*, std::set<Claim::Role>> renamed;
  for (const Claim& claim : changes_.claims) renamed[claim.value].insert(claim.role);
  std::erase_if(holders, [&](const auto& held) {
    const Value* value = held.second;
    const auto roles = renamed.find(value);
    return roles != renamed.end() &&
           (roles->second.size() > 1 || !value->is_input() || !is_model_output(*value));
  });
  for (const Claim& claim : changes_.claims) {
    Value* holder = std::exchange(holders[claim.name], claim.value);
    if (!holder) continue;
    if (holder->is_input() || is_model_output(*holder) || renamed.contains(holder))
      return Outcome::declined(
          "name-taken", text("{} cannot be named {}: another input or output is", claim.value,
                             quote(claim.name)));
    evicted_.push_back(holder);
  }
  return Outcome::ok();
}

Outcome ModelCommit::check_imports() const {
  if (changes_.removed_imports.empty()) return Outcome::ok();
  for (const Graph* graph : graphs_under(engine_.model().graph()))
    for (const Node* node : graph->nodes())
      if (std::ranges::count(changes_.removed_imports, node->domain) > 0)
        return Outcome::declined("used-elsewhere", text("{} needs its domain", *node));
  return Outcome::ok();
}

size_t ModelCommit::apply() {
  amend_nodes();
  take_over_stand_ins();
  for (const auto& action : changes_.actions) action();
  const size_t erased = erase_parts();
  give_names();
  return erased;
}

void ModelCommit::amend_nodes() {
  std::vector<Graph*> disturbed;
  for (const auto& [node, draft] : changes_.amendments) {
    for (size_t slot = 0; slot < std::max(node->input_count(), draft->input_count()); ++slot) {
      Value* input = draft->input(slot);
      if (replaced_.contains(input)) input = writable(replaced_[input]);
      if (node->input(slot) == input) continue;
      if (node->input(slot)) changes_.discarded.push_back(node->input(slot));
      node->set_input(slot, input);
      if (input && input->producer() && std::ranges::count(disturbed, &input->graph()) == 0)
        disturbed.push_back(&input->graph());
    }
    node->attributes = draft->attributes;
    for (size_t slot = 0; slot < node->output_count(); ++slot) {
      if (!changes_.retyped.contains(node->output(slot))) continue;
      set_declared_dtype(*node->output(slot), draft->output(slot)->declared.type.dtype);
    }
  }
  // Only now, as a draft may read the output of another.
  for (const auto& [node, draft] : changes_.amendments)
    for (size_t slot = 0; slot < node->output_count(); ++slot)
      if (node->output(slot)) redirect_uses(*draft->output(slot), *node->output(slot));
  for (Graph* graph : disturbed) sort_topologically(*graph);
}

void ModelCommit::take_over_stand_ins() {
  for (const auto& [original, draft] : changes_.stand_ins) {
    redirect_uses(*draft, *original);
    if (dtype_of_leaf(*original) != dtype_of_leaf(*draft))
      set_declared_dtype(*original, dtype_of_leaf(*draft));
    if (!draft->initializer()) continue;
    original->graph().set_initializer(original, *draft->initializer());
    if (std::optional<Shape>& shape = original->declared.type.shape; shape && !original->is_input())
      shape = to_shape(draft->initializer()->shape());
  }
}

size_t ModelCommit::erase_parts() {
  Model& model = engine_.model();
  size_t erased = 0;
  for (Node* node : changes_.discarded_nodes) {
    if (!node->is_linked() || !is_unused(*node)) continue;
    std::ranges::copy(reads_of(*node), std::back_inserter(changes_.discarded));
    Graph::erase(*node);
    ++erased;
  }
  erased += erase_unused(std::move(changes_.discarded));
  for (Value* input : changes_.removed_inputs) {
    model.graph().remove_input(input);
    Graph::remove_initializer(input);
  }
  std::erase_if(model.functions, [&](const auto& function) {
    return changes_.removed_functions.contains(function.get());
  });
  std::erase_if(model.opsets.imports, [&](const Opsets::Import& import) {
    return std::ranges::count(changes_.removed_imports, import.domain) > 0;
  });
  return erased;
}

void ModelCommit::give_names() {
  if (changes_.claims.empty()) return;
  Names& names = engine_.names();
  for (const Claim& claim : changes_.claims) names.reserve_for_value(claim.name);
  for (Value* inner : evicted_) inner->name = names.for_value(inner->name);
  std::unordered_map<const Value*, Value*> parted;
  for (const Claim& claim : changes_.claims)
    if (claim.value->is_input() && is_model_output(*claim.value))
      parted[claim.value] = output_apart_from(*claim.value);
  for (const auto& [value, name, role] : changes_.claims)
    (role == Claim::Role::output && parted.contains(value) ? parted[value] : value)->name = name;
}

}  // namespace graft
