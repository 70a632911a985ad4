#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "ops/facts.h"

namespace graft {

/// Fills in the output types of the operators whose shapes need symbolic arithmetic, are too
/// common to send through protobuf, or are unknown to ONNX. False if there is no rule.
bool infer_shapes(const NodeFacts& view, std::vector<Type>& outputs);

/// The shape that results when these meet under numpy's rule.
Shape broadcast(const Shape& a, const Shape& b);

/// A rule may leave any part unknown; it has at least one output to fill.
using ShapeRule = void (*)(const NodeFacts& view, std::vector<Type>& outputs);
using ShapeRules = std::map<std::string_view, ShapeRule>;

/// The first output has the type of the first input.
void same_as_input(const NodeFacts& view, std::vector<Type>& outputs);

const ShapeRules& movement_shape_rules();
const ShapeRules& window_shape_rules();
const ShapeRules& runtime_shape_rules();

}  // namespace graft
