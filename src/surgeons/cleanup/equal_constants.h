#pragma once

#include <vector>

#include "graft/node.h"

namespace graft::cleanup {

/// What an initializer or a `Constant` node holds as a dense tensor, if `value` is one.
const Tensor* stored_tensor(const Value& value);

/// The groups of two or more of `values` whose stored tensors have equal type, shape and bytes.
/// Each is in the order given.
std::vector<Inputs> equal_constants(Inputs values);

}  // namespace graft::cleanup
