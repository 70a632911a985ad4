#include "tensor/pass.h"

#include <algorithm>
#include <cstring>

#include "graft/error.h"
#include "graft/format.h"
#include "tensor/joint_pass.h"
#include "tensor/transposed.h"

namespace graft {

CheckedPass::CheckedPass(recipes::Pass pass)
    : operation(quote(pass.name)), compute(std::move(pass.compute)) {
  if (pass.sources.empty() || pass.results.empty() || !compute)
    throw Error(text("the pass {} needs a source, a result and a function", quote(pass.name)));
  const auto measure = [&](const Tensor& tensor, int64_t block_size) {
    const int64_t bits = block_size * bit_width(tensor.dtype());
    if (!is_readable(tensor) || bits <= 0 || bits % 8 != 0)
      throw Error(text("the pass {} cannot cut {}{} into blocks of {}", quote(pass.name),
                       tensor.dtype(), tensor.shape(), block_size));
    const Operand operand{static_cast<uint64_t>(bits / 8), tensor.byte_size()};
    const uint64_t count = (operand.size + operand.block - 1) / operand.block;
    if (inputs.empty()) blocks = count;
    if (count != blocks)
      throw Error(text("the pass {} has {} blocks in its first source, but {} in {}{}",
                       quote(pass.name), blocks, count, tensor.dtype(), tensor.shape()));
    has_short_block = has_short_block || operand.size % operand.block != 0;
    operation += text(" {}[{}]/{}", tensor.dtype(), tensor.size(), block_size);
    return operand;
  };
  for (const auto& [tensor, block_size] : pass.sources) {
    inputs.push_back(measure(tensor, block_size));
    sources.push_back(tensor.storage());
  }
  for (const auto& [dtype, shape, block_size] : pass.results)
    outputs.push_back(measure(Tensor::zeros(dtype, shape), block_size));
  identity = identity_of(operation, sources);
}

PassResult::PassResult(std::shared_ptr<const CheckedPass> pass, size_t index)
    : Recipe(text("result {} of {}", index, pass->operation), pass->sources),
      pass_(std::move(pass)),
      index_(index) {}

PassResult::~PassResult() = default;

const JointPass& PassResult::joint() const {
  std::call_once(joined_, [&] { joint_ = std::make_unique<JointPass>(*this); });
  return *joint_;
}

void PassResult::read(uint64_t offset, std::span<char> out) const {
  if (out.empty()) return;
  const JointPass& whole = joint();
  const uint64_t unit = whole.unit_bytes_of_output(0), end = offset + out.size();
  const uint64_t first = offset / unit, count = (end + unit - 1) / unit - first;
  const uint64_t step = std::min(count, whole.units_at_once(kStripBytes));
  const auto memory = scratch(whole.memory_for({first, step}));
  const JointPass::Emit keep_wanted = [&](size_t, uint64_t at, std::string_view bytes) {
    const uint64_t from = std::max(at, offset), to = std::min(at + bytes.size(), end);
    std::memcpy(&out[from - offset], &bytes[from - at], to - from);
  };
  for (const Patch& patch : patches_in_a_row(first, count, step))
    whole.run(patch, memory.get(), keep_wanted);
}

uint64_t PassResult::chunk_bytes() const {
  if (pass_->blocks == 0) return kChunkBytes;
  const JointPass& whole = joint();
  const uint64_t unit = whole.unit_bytes_of_output(0);
  const uint64_t units = whole.reads_in_strips() ? whole.units_at_once(kStripBytes) : 1;
  return std::max({kChunkBytes, unit, std::min(units, kStripBytes / unit) * unit});
}

const PassResult* as_whole_result(const Storage& storage, uint64_t size) {
  const auto* result = dynamic_cast<const PassResult*>(&storage);
  return result && result->pass().outputs[result->index()].size == size ? result : nullptr;
}

Tensor result_of_cast(recipes::Pass pass) {
  const recipes::Pass::Result wanted = pass.results.at(0);
  const auto checked = std::make_shared<CheckedPass>(std::move(pass));
  checked->is_cast = true;
  return {wanted.dtype, wanted.shape, std::make_shared<PassResult>(checked, 0)};
}

std::vector<Tensor> recipes::results_of(Pass pass) {
  const std::vector<Pass::Result> wanted = pass.results;
  const auto checked = std::make_shared<const CheckedPass>(std::move(pass));
  std::vector<Tensor> results;
  for (const Pass::Result& result : wanted)
    results.emplace_back(result.dtype, result.shape,
                         std::make_shared<PassResult>(checked, results.size()));
  return results;
}

}  // namespace graft
