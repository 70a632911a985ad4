#include "surgeons/weights/compensated_weights.h"

#include <algorithm>

#include "tensor/storage.h"

namespace graft::weights {
namespace {

// What the weight is multiplied with, where the runtime can give that.
Inputs inputs_of(const Weight& weight) {
  Inputs inputs;
  for (const Reader& reader : weight.readers)
    if (!reader.is_lookup() && reader.is_in_main_graph() && reader.node->int_or("transA", 0) == 0 &&
        std::ranges::count(inputs, reader.node->input(0)) == 0)
      inputs.push_back(reader.node->input(0));
  return inputs;
}

void add_rows_of(const File& file, std::vector<float>& sums, size_t columns) {
  std::vector<float> row(columns);
  for (size_t at = 0; at < sums.size(); at += columns) {
    file.read(at * sizeof(float), {reinterpret_cast<char*>(row.data()), columns * sizeof(float)});
    for (size_t i = 0; i < columns; ++i) sums[at + i] += row[i];
  }
}

BlockMatrix matrix_in(const std::shared_ptr<const File>& file, const Weight& weight,
                      const Compensator::Target& target, double error) {
  const auto tensor = [&](DType dtype, Ints shape, uint64_t start) {
    return Tensor(dtype, std::move(shape), std::make_shared<FileRange>(file, start));
  };
  const BlockFormat& format = target.format;
  const int64_t rows = weight.rows(), blocks = format.blocks(weight.columns());
  const Tensor zero_points =
      tensor(DType::uint8, {rows, format.zero_point_bytes(weight.columns())}, target.zero_points);
  return {.format = format,
          .columns = weight.columns(),
          .codes = tensor(DType::uint8, {rows, blocks, format.block_bytes()}, target.codes),
          .scales = tensor(weight.scale_type, {rows, blocks}, target.scales),
          .zero_points = format.symmetric ? std::nullopt : std::optional(zero_points),
          .error = [=] { return error; }};
}

}  // namespace

CompensatedWeights::CompensatedWeights(const std::vector<Weight>& weights,
                                       const std::vector<std::vector<BlockFormat>>& formats,
                                       std::filesystem::path file)
    : weights_(weights),
      formats_(formats),
      path_(std::move(file)),
      file_(path_, hidden_sibling(path_)),
      targets_(weights.size()),
      losses_(weights.size()) {
  std::map<Inputs, size_t> known;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Inputs inputs = inputs_of(weights[i]);
    if (inputs.empty()) continue;
    const auto [entry, is_new] = known.try_emplace(inputs, groups_.size());
    if (is_new) groups_.push_back({inputs});
    groups_[entry->second].members.push_back(i);
  }
}

Inputs CompensatedWeights::inputs() const {
  Inputs all;
  for (const Group& group : groups_) std::ranges::copy(group.inputs, std::back_inserter(all));
  return all;
}

void CompensatedWeights::take(const Value* input, Covariance covariance,
                              const std::function<void()>& checkpoint) {
  covariances_.emplace(input, std::move(covariance));
  const auto is_known = [&](const Value* value) { return covariances_.contains(value); };
  for (Group& group : groups_) {
    if (group.is_done || !std::ranges::all_of(group.inputs, is_known)) continue;
    round(group, checkpoint);
    group.is_done = true;
  }
  std::erase_if(covariances_, [&](const auto& entry) {
    const bool is_needed = std::ranges::any_of(groups_, [&](const Group& group) {
      return !group.is_done && std::ranges::count(group.inputs, entry.first) > 0;
    });
    if (!is_needed) std::filesystem::remove(entry.second.file);
    return !is_needed;
  });
}

Compensator::Target CompensatedWeights::place(const Weight& weight, const BlockFormat& format) {
  const auto claim = [&](int64_t row_bytes) {
    return std::exchange(file_size_, file_size_ + static_cast<uint64_t>(weight.rows() * row_bytes));
  };
  const int64_t blocks = format.blocks(weight.columns());
  return {format, claim(blocks * format.block_bytes()),
          claim(blocks * bit_width(weight.scale_type) / 8),
          claim(format.zero_point_bytes(weight.columns()))};
}

void CompensatedWeights::round(const Group& group, const std::function<void()>& checkpoint) {
  const auto columns = static_cast<size_t>(weights_[group.members.front()].columns());
  std::vector<float> sums(columns * columns);
  int64_t samples = 0;
  for (const Value* input : group.inputs) {
    const Covariance& covariance = covariances_.at(input);
    if (covariance.samples > 0) add_rows_of(File(covariance.file), sums, columns);
    samples += covariance.samples;
  }
  // Such as an expert that no token was sent to.
  if (samples == 0) return;
  const Compensator compensator(std::move(sums), static_cast<int64_t>(columns), samples);
  for (const size_t i : group.members) {
    const Weight& weight = weights_[i];
    for (const BlockFormat& format : formats_[i]) targets_[i].push_back(place(weight, format));
    losses_[i] = compensator.round(weight.matrix, weight.scale_type, weight.name, targets_[i],
                                   file_.contents(), checkpoint);
  }
}

std::vector<std::vector<Rounded>> CompensatedWeights::finish() {
  file_.publish();
  const auto file = std::make_shared<const File>(path_);
  std::vector<std::vector<Rounded>> all(weights_.size());
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Weight& weight = weights_[i];
    for (size_t form = 0; form < formats_[i].size(); ++form) {
      if (losses_[i].empty()) {
        all[i].push_back(
            {round_to_blocks(weight.matrix, formats_[i][form], weight.scale_type, weight.name)});
        continue;
      }
      const auto& [weights, outputs] = losses_[i][form];
      all[i].push_back(
          {matrix_in(file, weight, targets_[i][form], weights.relative()), outputs.relative()});
    }
  }
  return all;
}

}  // namespace graft::weights
