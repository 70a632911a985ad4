#pragma once

#include <nanobind/nanobind.h>

#include "graft/rules.h"

namespace graft::python {

/// Adds the class `Constant`, through which a condition reads a tensor.
void bind_constant(nanobind::module_& module);

/// Calls `check(surgeon, values, attributes, sizes)`, which returns None or why it declines.
/// `check` must outlive the result, which may be copied and called without the GIL.
RuleCondition condition_from(nanobind::handle check);

/// Names in a model are arbitrary bytes.
nanobind::str decoded(std::string_view bytes);

}  // namespace graft::python
