#include "tensor/joint_pass.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "graft/format.h"

namespace graft {
namespace {

// For all the buffers together: little enough for the cache, and enough for long reads and writes.
constexpr uint64_t kWorkingBytes = 2 << 20;
constexpr uint64_t kBufferAlignment = 64;

uint64_t largest_tensor_of(const CheckedPass& pass) {
  uint64_t largest = 0;
  for (const auto* operands : {&pass.inputs, &pass.outputs})
    for (const CheckedPass::Operand& operand : *operands) largest = std::max(largest, operand.size);
  return largest;
}

}  // namespace

JointPass::JointPass(const PassResult& output) { try_add(output); }

bool JointPass::try_add(const PassResult& output) {
  const std::optional<size_t> buffer = buffer_for(output);
  if (buffer) outputs_.push_back(*buffer);
  return buffer.has_value();
}

std::optional<size_t> JointPass::buffer_for(const PassResult& result) {
  const CheckedPass& pass = result.pass();
  if (const auto found = known_.find(pass.identity); found != known_.end())
    return found->second + result.index();
  if (!can_join(pass)) return std::nullopt;
  units_ = std::gcd(units_, pass.blocks);
  largest_tensor_ = std::max(largest_tensor_, largest_tensor_of(pass));
  has_short_block_ = pass.has_short_block;

  std::vector<size_t> inputs;
  for (size_t i = 0; i < pass.inputs.size(); ++i) inputs.push_back(buffer_for_source(pass, i));
  const size_t first_output = known_[pass.identity] = buffers_.size();
  for (const CheckedPass::Operand& output : pass.outputs) buffers_.push_back({output, pass.blocks});
  steps_.push_back({&pass, std::move(inputs), first_output});
  return first_output + result.index();
}

size_t JointPass::buffer_for_source(const CheckedPass& pass, size_t index) {
  const Storage& source = *pass.sources[index];
  const CheckedPass::Operand operand = pass.inputs[index];
  if (const PassResult* result = as_whole_result(source, operand.size))
    if (const std::optional<size_t> buffer = buffer_for(*result)) return *buffer;
  const std::string key =
      text("{} {} of {}", source.identity(), operand.size, operand.block * pass.blocks);
  const auto [found, is_new] = known_.try_emplace(key, buffers_.size());
  if (is_new)
    buffers_.push_back({operand, pass.blocks, &source, source.chunk_bytes() > kChunkBytes});
  return found->second;
}

// A short block would put the tensors out of step with each other.
bool JointPass::can_join(const CheckedPass& pass) const {
  if (units_ == 0) return true;
  if (has_short_block_ || pass.has_short_block) return false;
  const uint64_t units = std::gcd(units_, pass.blocks);
  return units == std::min(units_, pass.blocks) ||
         std::max(largest_tensor_, largest_tensor_of(pass)) / units <= kWorkingBytes;
}

std::string JointPass::main_source() const {
  const auto worth = [](const Buffer& buffer) -> uint64_t {
    if (!buffer.source) return 0;
    const Recipe* recipe = as_recipe(*buffer.source);
    return recipe && recipe->repeats() ? 1 : 1 + buffer.operand.size;
  };
  return std::ranges::max_element(buffers_, {}, worth)->source->identity();
}

bool JointPass::reads_in_strips() const {
  return std::ranges::any_of(buffers_, &Buffer::in_strips);
}

uint64_t JointPass::bytes() const {
  uint64_t sum = 0;
  for (const Buffer& buffer : buffers_) sum += buffer.operand.size;
  return sum;
}

uint64_t JointPass::unit_bytes(const Buffer& buffer) const {
  return buffer.blocks / units_ * buffer.operand.block;
}

uint64_t JointPass::unit_bytes_of_output(size_t output) const {
  return unit_bytes(buffers_[outputs_[output]]);
}

// A power of two, so that reads and writes tend to start on a page.
uint64_t JointPass::units_in_cache() const {
  uint64_t unit = 0;
  for (const Buffer& buffer : buffers_) unit += unit_bytes(buffer);
  return std::bit_floor(std::max<uint64_t>(kWorkingBytes / unit, 1));
}

uint64_t JointPass::units_at_once(uint64_t strip_bytes) const {
  uint64_t unit = 0, wanted = 1;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.in_strips) continue;
    unit += unit_bytes(buffer);
    wanted = std::max(wanted, buffer.source->chunk_bytes() / unit_bytes(buffer));
  }
  if (unit == 0) return units_in_cache();
  return std::clamp<uint64_t>(strip_bytes / unit, 1, wanted);
}

std::vector<Patch> JointPass::patches(uint64_t strip_bytes) const {
  if (std::ranges::count_if(buffers_, &Buffer::in_strips) == 1) {
    const Buffer& buffer = *std::ranges::find_if(buffers_, &Buffer::in_strips);
    const uint64_t unit = unit_bytes(buffer);
    std::vector<Patch> tiles;
    if (const Recipe* recipe = as_recipe(*buffer.source))
      tiles = recipe->tiles(buffer.operand.size, unit, strip_bytes);
    for (Patch& tile : tiles)
      tile = {tile.start / unit, tile.length / unit, tile.count, tile.stride / unit};
    if (!tiles.empty()) return tiles;
  }
  return patches_in_a_row(0, units_, units_at_once(strip_bytes));
}

uint64_t JointPass::room_for(const Buffer& buffer, const Patch& units) const {
  const uint64_t held =
      buffer.in_strips ? units.count * units.length : std::min(units.length, units_in_cache());
  return (held * unit_bytes(buffer) + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

uint64_t JointPass::memory_for(const Patch& units) const {
  uint64_t sum = kBufferAlignment;
  for (const Buffer& buffer : buffers_) sum += room_for(buffer, units);
  return sum;
}

void JointPass::read(const Buffer& buffer, const Patch& units, char* out) const {
  Patch patch = units * unit_bytes(buffer);
  const uint64_t whole = patch.length;
  patch.length = std::min(whole, buffer.operand.size - patch.start);
  std::fill(out + patch.length, out + whole, 0);
  read_patch(*buffer.source, patch, out);
}

void JointPass::run(const Patch& units, char* memory, const Emit& emit) const {
  memory += (0 - reinterpret_cast<uintptr_t>(memory)) % kBufferAlignment;
  std::vector<char*> at;
  for (const Buffer& buffer : buffers_) {
    if (buffer.in_strips) read(buffer, units, memory);
    at.push_back(memory);
    memory += room_for(buffer, units);
  }
  const uint64_t step = units_in_cache();
  for (uint64_t row = 0; row < units.count; ++row) {
    for (uint64_t done = 0; done < units.length; done += step) {
      const uint64_t count = std::min(step, units.length - done);
      compute(units.start + row * units.stride + done, count, at, emit);
      for (size_t i = 0; i < at.size(); ++i)
        if (buffers_[i].in_strips) at[i] += count * unit_bytes(buffers_[i]);
    }
  }
}

void JointPass::compute(uint64_t first, uint64_t count, const std::vector<char*>& at,
                        const Emit& emit) const {
  for (size_t i = 0; i < at.size(); ++i)
    if (buffers_[i].source && !buffers_[i].in_strips) read(buffers_[i], {first, count}, at[i]);
  std::vector<const char*> sources;
  for (const Step& step : steps_) {
    sources.clear();
    for (const size_t input : step.inputs) sources.push_back(at[input]);
    const uint64_t blocks = step.pass->blocks / units_;
    step.pass->compute({static_cast<int64_t>(first * blocks), static_cast<int64_t>(count * blocks),
                        sources,
                        std::span(at).subspan(step.first_output, step.pass->outputs.size())});
  }
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const Buffer& buffer = buffers_[outputs_[output]];
    const uint64_t unit = unit_bytes(buffer), offset = first * unit;
    emit(output, offset,
         {at[outputs_[output]], std::min(count * unit, buffer.operand.size - offset)});
  }
}

}  // namespace graft
