#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graft/model.h"

// Finding one's way in a graph.
namespace graft {

/// How a node is named to the user: by its name, or else by its first output.
const std::string& label(const Node& node);

/// Whether `node` is the pseudo-node that reads a graph's outputs.
inline bool is_sink(const Node& node) { return &node == &node.graph().sink(); }

/// Null if the graph has none of that name.
const Value* find_input(const Graph& graph, std::string_view name);
const Value* find_output(const Graph& graph, std::string_view name);

/// `graph` and the graphs nested in it, outer ones first.
std::vector<const Graph*> graphs_under(const Graph& graph);

/// The inputs of a node, and the outer values that its nested graphs read.
Inputs reads_of(const Node& node);

/// The values that `graph` defines: inputs, initializers and node outputs.
Inputs values_of(const Graph& graph);

/// The node that produces `value`, if it is of that operator.
const Node* produced_by(const Value* value, OpId op);

/// Whether nothing reads any of its outputs.
bool is_unused(const Node& node);

}  // namespace graft
