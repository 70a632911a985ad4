#pragma once

#include <map>
#include <string>
#include <vector>

#include "graft/node.h"

// How a node of a standard operator is written.
namespace graft {

struct Signature {
  struct Parameter {
    /// An empty value of the attribute's type; `std::monostate` if it is not a plain type.
    AttributeValue kind;
    /// `std::monostate` if the attribute has no default.
    AttributeValue fallback;
  };

  size_t least_inputs;
  size_t most_inputs;
  size_t most_outputs;
  std::map<std::string, Parameter> attributes;
};

/// Null unless ONNX defines the operator at that version of its domain.
const Signature* find_signature(OpId op, int64_t version);

/// The operators of the default domain.
std::vector<std::string> standard_operators();

}  // namespace graft
