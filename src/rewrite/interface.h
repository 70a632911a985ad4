#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "graft/surgeon.h"

// What the surgeons that change a model's inputs and outputs share.
namespace graft::surgeons {

/// Null if the graph has no such input.
Value* find_input(Graph& graph, std::string_view name);
Value* find_output(Graph& graph, std::string_view name);

/// The values that `graph` itself defines.
std::unordered_map<std::string, Value*> values_by_name(Graph& graph);

/// Records that callers have to adapt. It throws if only exact rewrites are permitted, so it comes
/// before the change.
void require_of_callers(Rewriter& rewriter, std::string message);

/// Records a change of interface that leaves every accepted call as it was.
void tell_callers(Rewriter& rewriter, std::string message);

/// Every place where the file states the type of `value`.
std::vector<Type*> declarations_of(Value& value);

/// What can be written down of an inferred type.
Type declarable(Type type);

/// The first node of that name, nested graphs included; null if there is none.
Node* find_node(Graph& graph, std::string_view name);

/// Links a node with one output before `position`, for changes that an `Edit` cannot stage.
Value* insert_node(Node& position, OpId op, const std::vector<Value*>& inputs,
                   std::string output_name, Attributes attributes = {});

/// Commits a rewrite that the user asked for by name, and throws if it is declined.
void rewrite_or_fail(Rewriter& rewriter, const Node& site, const Rewrite& rewrite);

/// Erases what no output depends on, in the main graph and the graphs nested in it.
void sweep_dead_code(Model& model);

}  // namespace graft::surgeons
