#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/facts.h"

// What ONNX's own library knows of the standard operators.
namespace graft {

/// The newest version of the default domain that this build knows.
int64_t newest_known_opset();

/// Whether ONNX defines the operator at the version that `opsets` imports.
bool is_standard(OpId op, const Opsets& opsets);

/// Why the node breaks its standard schema: its arity, an attribute or a dtype. Null if it is fine.
std::optional<std::string> schema_violation(const NodeFacts& view);

/// Runs the schema's own inference, if there is one. Symbols pass through, but not arithmetic.
void infer_with_onnx(const NodeFacts& view, std::vector<Type>& outputs);

}  // namespace graft
