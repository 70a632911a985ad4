#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensor/pass.h"

namespace graft {

/// Passes that run as one, so that each source is read once and what they hand on stays in the
/// cache. It cuts all their tensors into the same number of units, each a whole number of blocks
/// for every pass. The results that it is given must outlive it, and must not be empty.
class JointPass {
 public:
  /// Receives bytes of an output, and their offset in it. Outputs are numbered as they were added.
  using Emit = std::function<void(size_t output, uint64_t offset, std::string_view bytes)>;

  explicit JointPass(const PassResult& output);

  /// False if its pass has no unit of a useful size in common with the others.
  bool try_add(const PassResult& output);

  /// The identity of the largest source. Passes that have the same one gain by being joined.
  std::string main_source() const;
  /// Whether a source, such as a transposed one, has to be read in large parts.
  bool reads_in_strips() const;
  /// The bytes of all its tensors together.
  uint64_t bytes() const;
  uint64_t unit_bytes_of_output(size_t output) const;

  /// How many units to give `run` at once, if it may hold `strip_bytes` of such sources.
  uint64_t units_at_once(uint64_t strip_bytes) const;
  /// Covers all the units, in the way that is cheapest to read.
  std::vector<Patch> patches(uint64_t strip_bytes) const;

  uint64_t memory_for(const Patch& units) const;
  /// Any number of threads may run it at once, each with its own `memory`.
  void run(const Patch& units, char* memory, const Emit& emit) const;

 private:
  /// A source or a result.
  struct Buffer {
    CheckedPass::Operand operand;
    uint64_t blocks;
    /// Null if a step computes it.
    const Storage* source = nullptr;
    bool in_strips = false;
  };
  /// A pass, and the numbers of its buffers. Its outputs are numbered in a row.
  struct Step {
    const CheckedPass* pass;
    std::vector<size_t> inputs;
    size_t first_output;
  };

  std::optional<size_t> buffer_for(const PassResult& result);
  size_t buffer_for_source(const CheckedPass& pass, size_t index);
  bool can_join(const CheckedPass& pass) const;

  uint64_t unit_bytes(const Buffer& buffer) const;
  uint64_t units_in_cache() const;
  uint64_t room_for(const Buffer& buffer, const Patch& units) const;
  void read(const Buffer& buffer, const Patch& units, char* out) const;
  void compute(uint64_t first, uint64_t count, const std::vector<char*>& at,
               const Emit& emit) const;

  std::vector<Buffer> buffers_;
  /// Each comes after those that it reads from.
  std::vector<Step> steps_;
  std::vector<size_t> outputs_;
  /// By identity: the buffer of each source, and the first of each pass's results.
  std::map<std::string, size_t> known_;
  uint64_t units_ = 0;
  uint64_t largest_tensor_ = 0;
  bool has_short_block_ = false;
};

}  // namespace graft
