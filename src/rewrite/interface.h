#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graft/surgeon.h"

// What the surgeons share that edit a model as a whole, or that the user points at one place.
namespace graft::surgeons {

/// Stages an edit of the whole model. It throws `Error` where it cannot do what was asked.
using StageModel = std::function<void(Edit&)>;

/// Makes an edit that the user asked for. It is declined only if graft does not understand the
/// model's operators, and then returns false. Any other obstacle is an error.
bool edit_model(Rewriter& rewriter, const StageModel& stage);
/// The same for an edit that holds whatever the operators mean.
void restructure_model(Rewriter& rewriter, const StageModel& stage);
/// Commits a rewrite that the user asked for by name, and throws if it is declined.
void rewrite_or_fail(Rewriter& rewriter, const Node& site, const Rewrite& rewrite);

/// Records that callers have to adapt.
void require_of_callers(Edit& edit, std::string message);
/// Records a change of interface that leaves every accepted call as it was.
void tell_callers(Edit& edit, std::string message);

/// Discards what no output depends on, in the graph and those nested in it.
void discard_dead_code(Edit& edit, const Graph& graph);

/// Lets `change` alter each type that the file states for `value`. Returns whether it did.
bool redeclare(Edit& edit, const Value& value, const std::function<void(Type&)>& change);
/// Those types.
std::vector<const Type*> declarations_of(const Value& value);
/// What can be written down of an inferred type.
Type declarable(Type type);

/// The values that `graph` itself defines.
std::unordered_map<std::string, const Value*> values_by_name(const Graph& graph);
/// The first node of that name, nested graphs included; null if there is none.
const Node* find_node(const Graph& graph, std::string_view name);

}  // namespace graft::surgeons
