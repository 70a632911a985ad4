#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graft/node.h"

// Which inputs and outputs of an operator share a float type, and which types those may be.
namespace graft {

/// float16, bfloat16 or float32: a type that a model may compute in, in place of the other two.
bool is_working_float(DType dtype);

/// Slots of one node that have to hold the same type, where that type is a float.
struct TypeVariable {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  /// The working floats that it may be.
  std::vector<DType> floats;
};

/// The variables of a node that have a choice of working floats. A slot that is in none of them
/// has to keep its type. Null if the operator is unknown.
std::optional<std::vector<TypeVariable>> type_variables_of(const Node& node);

/// Whether a provider, by its short name, can run the node in that working float, as far as is
/// known. True if none is named.
bool provider_computes(std::string_view provider, const Node& node, DType dtype);

/// Where an operator that is a whole attention takes what.
struct AttentionSlots {
  /// The keys and values of the new tokens.
  std::vector<size_t> fresh;
  std::vector<size_t> pasts;
  std::vector<size_t> presents;
  /// What is added to the scores.
  size_t mask;
};

/// Null for other operators.
const AttentionSlots* attention_slots_of(OpId op);

}  // namespace graft
