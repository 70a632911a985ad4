#pragma once

#include <string_view>

#include "ops/facts.h"

namespace graft {

/// Something about a node that some provider's kernel refuses or gets wrong.
struct KernelForm {
  OpId op;
  /// As the entries in kernels/ name it.
  std::string_view name;
  /// Follows "with" or "without" in a message.
  std::string_view phrase;
  /// False where that is not known.
  bool (*holds)(const NodeFacts&);
};

/// Stands for every operator, in a form or an entry.
inline constexpr OpId kAnyOperator = "*";

/// Throws `Error` if the operator has no such form.
const KernelForm& kernel_form(OpId op, std::string_view name);

}  // namespace graft
