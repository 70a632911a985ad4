#pragma once

#include <string_view>
#include <vector>

#include "ops/kernel_forms.h"
#include "ops/provider_kernels.h"

// The entries in kernels/, as they are read.
namespace graft {

struct KernelRow {
  int64_t first_opset;
  int64_t last_opset;
  std::vector<DType> dtypes;
  std::string_view evidence;
};

struct FormRow {
  struct Term {
    const KernelForm* form;
    bool has;
  };

  std::vector<Term> terms;
  Fate fate;
  std::string_view evidence;
};

struct KernelEntries {
  std::vector<KernelRow> kernels;
  std::vector<FormRow> forms;
};

/// Empty if the provider has no table, or nothing in it for the operator.
const KernelEntries& kernel_entries(std::string_view provider, OpId op);

}  // namespace graft
