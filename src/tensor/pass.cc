// The recipes that a `recipes::Pass` gives.
#include <algorithm>
#include <cstring>

#include "graft/error.h"
#include "graft/format.h"
#include "graft/recipes.h"
#include "tensor/recipe.h"
#include "tensor/transposed.h"

namespace graft {
namespace {

using recipes::Pass;

// A source or a result, in bytes.
struct Operand {
  uint64_t block;
  uint64_t size;

  uint64_t blocks() const { return (size + block - 1) / block; }
  // Only the last block can be short.
  uint64_t bytes_in(uint64_t first, uint64_t count) const {
    return std::min(count * block, size - first * block);
  }
};

// What the results of one pass have in common.
class Computation {
 public:
  explicit Computation(Pass pass) : name_(std::move(pass.name)), compute_(std::move(pass.compute)) {
    if (pass.sources.empty() || pass.results.empty() || !compute_)
      throw Error(text("the pass {} needs a source, a result and a function", quote(name_)));
    operation_ = quote(name_);
    for (const auto& [tensor, block_size] : pass.sources) {
      inputs_.push_back(operand_for(tensor, block_size));
      sources_.push_back(tensor.storage());
    }
    for (const auto& [dtype, shape, block_size] : pass.results)
      outputs_.push_back(operand_for(Tensor::zeros(dtype, shape), block_size));
    for (size_t i = 0; i < inputs_.size(); ++i) step_ = std::max(step_, blocks_wanted_by(i));
    step_ = std::max(step_, cached_step());
  }

  const std::string& operation() const { return operation_; }
  const Sources& sources() const { return sources_; }
  const Operand& output(size_t result) const { return outputs_[result]; }
  /// How many blocks the sources should be asked for at once.
  uint64_t step() const { return step_; }

  // Computes `count` blocks. `inputs` has those that are at hand, and null for those to be read.
  // `outputs` has room for those that are wanted, and null for the rest.
  void run(uint64_t first, uint64_t count, std::vector<const char*> inputs,
           std::vector<char*> outputs) const {
    std::vector<std::unique_ptr<char[]>> buffers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const uint64_t bytes = inputs_[i].bytes_in(first, count), room = count * inputs_[i].block;
      for (size_t same = 0; same < inputs.size() && !inputs[i]; ++same)
        if (sources_[same] == sources_[i] && inputs_[same].block == inputs_[i].block)
          inputs[i] = inputs[same];
      if (inputs[i] && bytes == room) continue;
      char* buffer = buffers.emplace_back(scratch(room)).get();
      if (inputs[i]) {
        std::memcpy(buffer, inputs[i], bytes);
      } else {
        sources_[i]->read(first * inputs_[i].block, {buffer, bytes});
      }
      std::fill(buffer + bytes, buffer + room, 0);
      inputs[i] = buffer;
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      if (!outputs[i]) outputs[i] = buffers.emplace_back(scratch(count * outputs_[i].block)).get();
    compute_({static_cast<int64_t>(first), static_cast<int64_t>(count), inputs, outputs});
  }

  void read(size_t result, uint64_t offset, std::span<char> out) const {
    const uint64_t block = outputs_[result].block;
    const uint64_t alignment = std::min<uint64_t>(block & (0 - block), alignof(double));
    while (!out.empty()) {
      const uint64_t skipped = offset % block;
      const uint64_t count = std::min(step_, (skipped + out.size() + block - 1) / block);
      const uint64_t done = std::min<uint64_t>(out.size(), count * block - skipped);
      const bool in_place =
          done == count * block && reinterpret_cast<uintptr_t>(out.data()) % alignment == 0;
      const auto buffer = in_place ? nullptr : scratch(count * block);
      std::vector<char*> outputs(outputs_.size());
      outputs[result] = in_place ? out.data() : buffer.get();
      run(offset / block, count, std::vector<const char*>(inputs_.size()), std::move(outputs));
      if (!in_place) std::memcpy(out.data(), &buffer[skipped], done);
      offset += done;
      out = out.subspan(done);
    }
  }

 private:
  Operand operand_for(const Tensor& tensor, int64_t block_size) {
    const int64_t bits = block_size * bit_width(tensor.dtype());
    if (!is_readable(tensor) || bits <= 0 || bits % 8 != 0)
      throw Error(text("the pass {} cannot cut {}{} into blocks of {}", quote(name_),
                       tensor.dtype(), tensor.shape(), block_size));
    const Operand operand{static_cast<uint64_t>(bits / 8), tensor.byte_size()};
    if (!inputs_.empty() && operand.blocks() != inputs_[0].blocks())
      throw Error(text("the pass {} has {} blocks in its first source, but {} in {}{}",
                       quote(name_), inputs_[0].blocks(), operand.blocks(), tensor.dtype(),
                       tensor.shape()));
    operation_ += text(" {}[{}]/{}", tensor.dtype(), tensor.size(), block_size);
    widest_ = std::max(widest_, operand.block);
    return operand;
  }

  uint64_t cached_step() const { return std::max<uint64_t>(kChunkBytes / widest_, 1); }

  uint64_t blocks_wanted_by(size_t source) const {
    const uint64_t chunk = sources_[source]->chunk_bytes();
    if (chunk <= kChunkBytes) return 0;
    return std::min(chunk / inputs_[source].block, 2 * kStripBytes / widest_);
  }

  std::string name_;
  std::function<void(const Pass::Blocks&)> compute_;
  std::string operation_;
  Sources sources_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  uint64_t widest_ = 1;
  uint64_t step_ = 1;
};

class PassResult final : public Recipe {
 public:
  PassResult(std::shared_ptr<const Computation> computation, size_t index)
      : Recipe(text("result {} of {}", index, computation->operation()), computation->sources()),
        computation_(std::move(computation)),
        index_(index) {}

  void read(uint64_t offset, std::span<char> out) const override {
    computation_->read(index_, offset, out);
  }

  uint64_t chunk_bytes() const override {
    return std::max(kChunkBytes, computation_->step() * computation_->output(index_).block);
  }

 private:
  std::shared_ptr<const Computation> computation_;
  size_t index_;
};

}  // namespace

std::vector<Tensor> recipes::results_of(Pass pass) {
  const std::vector<Pass::Result> wanted = pass.results;
  const auto computation = std::make_shared<const Computation>(std::move(pass));
  std::vector<Tensor> results;
  for (const Pass::Result& result : wanted)
    results.emplace_back(result.dtype, result.shape,
                         std::make_shared<PassResult>(computation, results.size()));
  return results;
}

}  // namespace graft
