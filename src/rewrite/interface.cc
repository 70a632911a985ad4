#include "rewrite/interface.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ir/walk.h"

namespace graft::surgeons {
namespace {

Rewrite insisting(const StageModel& stage) {
  return [&stage](Match&, Edit& edit) {
    edit.insist();
    stage(edit);
    return Outcome::ok();
  };
}

const Type* output_declaration(const Use& use) {
  const std::vector<Declaration>& declarations = use.node->graph().output_declarations;
  return is_sink(*use.node) && use.slot < declarations.size() ? &declarations[use.slot].type
                                                              : nullptr;
}

}  // namespace

bool edit_model(Rewriter& rewriter, const StageModel& stage) {
  return static_cast<bool>(rewriter.rewrite(rewriter.model().graph().sink(), insisting(stage)));
}

void restructure_model(Rewriter& rewriter, const StageModel& stage) {
  std::ignore = rewriter.restructure(rewriter.model().graph().sink(), insisting(stage));
}

void rewrite_or_fail(Rewriter& rewriter, const Node& site, const Rewrite& rewrite) {
  if (const Outcome outcome = rewriter.rewrite(site, rewrite); !outcome)
    throw Error(text("{} cannot be rewritten: {}", site, outcome.reason().message));
}

void require_of_callers(Edit& edit, std::string message) {
  edit.assume("interface", std::move(message));
}

void tell_callers(Edit& edit, std::string message) {
  edit.note_limit("interface", std::move(message));
}

void discard_dead_code(Edit& edit, const Graph& graph) {
  for (const Graph* nested : graphs_under(graph))
    for (const Value* value : values_of(*nested))
      if (value->uses().empty()) edit.discard(value);
}

bool redeclare(Edit& edit, const Value& value, const std::function<void(Type&)>& change) {
  bool changed = false;
  const auto differs = [&](const Type& before, Type& after) {
    change(after = before);
    changed = changed || after != before;
    return after != before;
  };
  Type type;
  if (value.declared.type != Type{} && differs(value.declared.type, type))
    edit.declare(&value, type);
  for (size_t i = 0; value.is_output() && i < value.uses().size(); ++i) {
    const Use& use = value.uses()[i];
    if (const Type* before = output_declaration(use); before && differs(*before, type))
      edit.declare_output(use.node->graph(), use.slot, type);
  }
  return changed;
}

std::vector<const Type*> declarations_of(const Value& value) {
  std::vector<const Type*> types;
  if (value.declared.type != Type{}) types.push_back(&value.declared.type);
  for (size_t i = 0; value.is_output() && i < value.uses().size(); ++i)
    if (const Type* type = output_declaration(value.uses()[i])) types.push_back(type);
  return types;
}

Type declarable(Type type) {
  if (type.shape)
    std::ranges::replace_if(
        *type.shape, [](const Dim& size) { return !is_plain(size); }, Dim::blank());
  return type;
}

std::unordered_map<std::string, const Value*> values_by_name(const Graph& graph) {
  std::unordered_map<std::string, const Value*> values;
  for (const Value* value : values_of(graph)) values.emplace(value->name, value);
  return values;
}

const Node* find_node(const Graph& graph, std::string_view name) {
  for (const Graph* nested : graphs_under(graph))
    for (const Node* node : nested->nodes())
      if (node->name == name) return node;
  return nullptr;
}

}  // namespace graft::surgeons
