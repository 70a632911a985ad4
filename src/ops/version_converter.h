#pragma once

#include <memory>

#include "ops/facts.h"

// What ONNX's own library makes of one node in another opset.
namespace graft {

/// A graph that stands for a node, and what its inputs are to be given.
struct Substitute {
  std::unique_ptr<Model> model;
  const Graph* graph = nullptr;
  Inputs arguments = {};
  Attributes attributes = {};
};

/// By ONNX's version converter. It is shown that one node, and no weights, because it loses
/// functions and annotations and rewires a node's neighbours. The graph returns the outputs that
/// the node does not omit. Throws `Error` with the converter's complaint.
Substitute converted_by_onnx(const NodeFacts& view, const std::vector<Type>& outputs, int64_t from,
                             int64_t to);

/// Whether the operator's schema defines it by other operators of the node's opset.
bool has_schema_body(const Node& node);
/// That definition. The graph has an output for each slot. Throws `Error`.
Substitute schema_body(const NodeFacts& view);

/// What `schema_violation` leaves out: the types of outputs, and of inputs that are not tensors.
std::optional<std::string> type_violation(const NodeFacts& view, const std::vector<Type>& outputs);

}  // namespace graft
