#include "surgeons/cleanup/equal_constants.h"

#include <algorithm>
#include <unordered_map>

#include "graft/text.h"
#include "graft/walk.h"
#include "tensor/storage.h"

namespace graft::cleanup {
namespace {

using Fingerprint = std::string (*)(const Tensor&);

constexpr uint64_t kSampleBytes = 256;

std::string type_key(const Tensor& tensor) { return text("{}{}", tensor.dtype(), tensor.shape()); }

// From the middle, since the first rows of a table are often padding.
std::string sample_of(const Tensor& tensor) {
  std::string sample(std::min(kSampleBytes, tensor.byte_size()), '\0');
  if (!sample.empty()) tensor.storage()->read((tensor.byte_size() - sample.size()) / 2, sample);
  return sample;
}

// Splits each group by `key`, and drops the values that are left alone.
std::vector<Inputs> refine(const std::vector<Inputs>& groups, Fingerprint key) {
  std::vector<Inputs> finer;
  for (const Inputs& group : groups) {
    std::unordered_map<std::string, size_t> places;
    for (const Value* value : group) {
      const auto [entry, is_new] = places.try_emplace(key(*stored_tensor(*value)), finer.size());
      if (is_new) finer.emplace_back();
      finer[entry->second].push_back(value);
    }
  }
  std::erase_if(finer, [](const Inputs& group) { return group.size() < 2; });
  return finer;
}

}  // namespace

const Tensor* stored_tensor(const Value& value) {
  const Node* holder = produced_by(&value, "Constant");
  return holder ? holder->find<Tensor>("value") : value.initializer();
}

std::vector<Inputs> equal_constants(Inputs values) {
  std::erase_if(values, [](const Value* value) {
    return !stored_tensor(*value) || !is_readable(*stored_tensor(*value));
  });
  std::vector<Inputs> groups = {std::move(values)};
  // Each test costs more than the last, and sees only what that one could not tell apart.
  for (const Fingerprint key : {type_key, sample_of, content_digest}) groups = refine(groups, key);
  return groups;
}

}  // namespace graft::cleanup
