#include "surgeons/weights/formats.h"

#include <algorithm>

#include "surgeons/weights/roles.h"

namespace graft::weights {
namespace {

constexpr int64_t kSmallestBlock = 16, kUsualBlock = 32, kWideBlock = 64, kWidestBlock = 128;

std::optional<int> bits_asked_for(const Weight& weight, const Settings& settings) {
  for (const auto& [pattern, bits] : settings.bits_for)
    if (weight.is_called(pattern)) return bits;
  return std::nullopt;
}

template <class Role>
bool has_role(const Weight& weight, Role role) {
  return std::ranges::any_of(weight.readers, [&](const Reader& reader) {
    return !reader.is_lookup() && role(*reader.node);
  });
}

// With grouped heads, these are among the smallest weights and those that matter most.
bool is_narrow_value_projection(const Weight& weight) {
  return 2 * weight.rows() <= weight.columns() && has_role(weight, gives_values);
}

// These hold half of a language model, and lose least by larger blocks.
bool widens_inside(const Weight& weight) {
  return weight.rows() >= 2 * weight.columns() && !weight.is_looked_up() &&
         !has_role(weight, gives_outputs) && !has_role(weight, gives_values);
}

}  // namespace

uint64_t bytes_of(const Weight& weight, const BlockFormat& format) {
  return static_cast<uint64_t>(weight.rows() *
                               format.row_bytes(weight.columns(), weight.scale_type));
}

Outcome choose_format(const Weight& weight, const Settings& settings, BlockFormat& format) {
  // Experts can be fused only if they are alike, and in a form that their kernel takes.
  const bool may_be_expert = weight.routers_before > 0;
  const bool promoted = settings.mixed && is_narrow_value_projection(weight);
  format.bits = bits_asked_for(weight, settings).value_or(promoted ? 8 : settings.bits);
  format.symmetric = settings.symmetric || (may_be_expert && !settings.kernels.expert_zero_points);

  const auto divides = [&](int64_t size) { return weight.columns() % size == 0; };
  format.block_size = kUsualBlock;
  if (settings.mixed && divides(kWideBlock) &&
      (format.bits == 8 || (!may_be_expert && widens_inside(weight))))
    format.block_size = kWideBlock;
  if (!divides(kUsualBlock) && divides(kSmallestBlock) && settings.kernels.any_format &&
      (!settings.kernels.partial_blocks || weight.columns() == kSmallestBlock))
    format.block_size = kSmallestBlock;
  format.block_size = settings.block_size.value_or(format.block_size);

  if (!divides(format.block_size) && !settings.kernels.partial_blocks)
    return Outcome::declined(
        "shape-mismatch", text("the target needs whole blocks of {}, and the rows have {} numbers",
                               format.block_size, weight.columns()));
  if (bytes_of(weight, format) >= weight.bytes)
    return Outcome::declined("no-gain", text("rows of {} numbers are too short for blocks of {}",
                                             weight.columns(), format.block_size));
  return Outcome::ok();
}

std::vector<BlockFormat> formats_to_try(const Weight& weight, const Settings& settings,
                                        const BlockFormat& usual) {
  if (!settings.kernels.any_format) return {usual};
  // Blocks of 16 cost more for what they gain than 8 bits do.
  std::vector<int64_t> sizes;
  for (const int64_t size : {kWidestBlock, kWideBlock, kUsualBlock})
    if (weight.columns() % size == 0) sizes.push_back(size);
  if (sizes.empty() || settings.block_size) sizes = {usual.block_size};

  const std::optional<int> asked = bits_asked_for(weight, settings);
  std::vector<BlockFormat> formats;
  if (asked != 8)
    for (const int64_t size : sizes) formats.push_back({4, size, usual.symmetric});
  const BlockFormat finest{8, sizes.front(), usual.symmetric};
  if (formats.empty() || (asked != 4 && bytes_of(weight, finest) < weight.bytes))
    formats.push_back(finest);
  return formats;
}

}  // namespace graft::weights
