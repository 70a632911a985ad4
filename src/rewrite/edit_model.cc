// Staging changes to initializers, the interface, declarations and the model's own fields.
#include <algorithm>

#include "graft/edit.h"
#include "ir/walk.h"
#include "rewrite/changes.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

using Role = ModelChanges::Claim::Role;

const Value* checked_input(const Model& model, const Value* value) {
  if (!value || !value->is_input() || &value->graph() != &model.graph())
    throw Error(text("{} is not an input of the model", value));
  return value;
}

void check_output_slot(const Graph& graph, size_t slot) {
  if (slot >= graph.output_declarations.size())
    throw Error(text("the graph {} has no output {}", quote(graph.name), slot));
}

// Before IR version 4, each initializer had to be an input too.
void permit_constants(Model& model) { model.ir_version = std::max<int64_t>(model.ir_version, 4); }

}  // namespace

void Edit::discard(const Node& node) { changes().discarded_nodes.push_back(writable(&node)); }

void Edit::discard(const Value* value) { changes().discarded.push_back(writable(value)); }

const Value* Edit::initializer(const std::string& name, const Tensor& tensor) {
  Graph& main = engine_.model().graph();
  Value* value = constants_.emplace_back(main.make_value(name), name).first;
  main.set_initializer(value, tensor);
  changes().claims.push_back({value, name, Role::inner});
  changes().actions.emplace_back([&main] { permit_constants(main.model()); });
  return value;
}

Value* Edit::stand_in_for(const Value* leaf) {
  Value*& draft = changes().drafts[leaf];
  if (draft) return draft;
  draft = writable(leaf)->graph().make_value(leaf->name);
  draft->declared = leaf->declared;
  constants_.emplace_back(draft, "");
  changes().stand_ins.push_back({writable(leaf), draft});
  return draft;
}

const Value* Edit::set_initializer(const Value* value, const Tensor& tensor) {
  if (!value || !value->initializer()) throw Error(text("{} is not an initializer", value));
  Value* draft = stand_in_for(value);
  draft->graph().set_initializer(draft, tensor);
  return draft;
}

const Value* Edit::retype(const Value* value, DType dtype) {
  if (value && value->is_input() && !value->initializer()) {
    Value* draft = stand_in_for(value);
    draft->declared.type.dtype = dtype;
    return draft;
  }
  ModelChanges& staged = changes();
  const auto amendment = std::find_if(
      staged.amendments.rbegin(), staged.amendments.rend(),
      [&](const ModelChanges::Amendment& each) { return value && each.node == value->producer(); });
  if (amendment == staged.amendments.rend())
    throw Error(text("{} is neither a plain input nor the output of an amended node", value));
  Value* draft = amendment->draft->output(value->output_slot());
  draft->declared.type.dtype = dtype;
  staged.retyped.insert(value);
  return draft;
}

const Value* Edit::add_input(size_t position, const std::string& name, Type type) {
  Graph& main = engine_.model().graph();
  Value* input = main.make_value(name);
  input->declared.type = std::move(type);
  changes().added_inputs.push_back(input);
  changes().claims.push_back({input, name, Role::input});
  changes().actions.emplace_back([&main, position, input] {
    main.insert_input(std::min(position, main.inputs().size()), input);
  });
  return input;
}

void Edit::remove_input(const Value* input) {
  changes().removed_inputs.push_back(writable(checked_input(engine_.model(), input)));
}

void Edit::freeze_input(const Value* input) {
  Model& model = engine_.model();
  if (!checked_input(model, input)->initializer() && !input->sparse_initializer())
    throw Error(text("{} has no initializer to take its place", input));
  changes().actions.emplace_back([&model, input] {
    model.graph().remove_input(writable(input));
    permit_constants(model);
  });
}

void Edit::reorder_inputs(const Inputs& inputs) {
  Graph& main = engine_.model().graph();
  if (!std::ranges::is_permutation(inputs, Inputs(main.inputs().begin(), main.inputs().end())))
    throw Error("a new order of inputs has to hold each of the model's inputs once");
  changes().actions.emplace_back([&main, inputs] {
    for (const Value* input : inputs) main.remove_input(writable(input));
    for (const Value* input : inputs) main.insert_input(main.inputs().size(), writable(input));
  });
}

void Edit::rename_input(const Value* input, const std::string& name) {
  changes().claims.push_back({writable(checked_input(engine_.model(), input)), name, Role::input});
}

void Edit::add_output(const Value* value, Type type, const std::string& name) {
  if (!name.empty()) {
    value = node("Identity", {value}, {}, {true}).output();
    changes().claims.push_back({writable(value), name, Role::output});
  }
  changes().returned.push_back(writable(value));
  changes().actions.emplace_back([&main = engine_.model().graph(), value, type = std::move(type)] {
    main.add_output(writable(value), {type});
  });
}

void Edit::set_output(size_t slot, const Value* value, Type type) {
  Graph& main = engine_.model().graph();
  check_output_slot(main, slot);
  discard(main.sink().input(slot));
  changes().returned.push_back(writable(value));
  changes().actions.emplace_back([&main, slot, value, type = std::move(type)] {
    main.sink().set_input(slot, writable(value));
    main.output_declarations[slot] = {type};
  });
}

void Edit::rename_output(const Value* output, const std::string& name) {
  if (!output || find_output(engine_.model().graph(), output->name) != output)
    throw Error(text("{} is not an output of the model", output));
  changes().claims.push_back({writable(output), name, Role::output});
}

void Edit::declare(const Value* value, Type type) {
  changes().actions.emplace_back([declared = writable(value), type = std::move(type)] {
    declared->declared.type = type;
    if (declared->producer() && !declared->is_output() && !declared->listed_at)
      declared->listed_at = UINT32_MAX;
  });
}

void Edit::declare_output(const Graph& graph, size_t slot, Type type) {
  check_output_slot(graph, slot);
  changes().actions.emplace_back([owner = writable(&graph), slot, type = std::move(type)] {
    owner->output_declarations[slot].type = type;
  });
}

void Edit::undeclare(const Value* value) {
  changes().actions.emplace_back([declared = writable(value)] {
    if (!declared->is_input()) declared->declared = {};
    declared->listed_at.reset();
  });
}

void Edit::drop_stray_infos(const Graph& graph) {
  changes().actions.emplace_back([owner = writable(&graph)] { owner->stray_infos.clear(); });
}

void Edit::remove_function(const Function& function) {
  changes().removed_functions.insert(&function);
}

void Edit::remove_import(const std::string& domain) { changes().removed_imports.push_back(domain); }

void Edit::set_metadata(const std::string& key, const std::string& value) {
  changes().actions.emplace_back([&metadata = engine_.model().metadata, key, value] {
    std::erase_if(metadata, [&](const auto& entry) { return entry.first == key; });
    metadata.emplace_back(key, value);
  });
}

}  // namespace graft
