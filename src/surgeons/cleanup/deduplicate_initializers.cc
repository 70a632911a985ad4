#include <algorithm>
#include <span>
#include <unordered_map>

#include "graft/surgeon.h"
#include "ir/walk.h"
#include "tensor/storage.h"

namespace graft::surgeons {
namespace {

using Group = std::vector<Value*>;
using Fingerprint = std::string (*)(const Tensor&);

constexpr uint64_t kSampleBytes = 256;

std::string type_of(const Tensor& tensor) { return text("{}{}", tensor.dtype(), tensor.shape()); }

// From the middle, since the first rows of a table are often padding.
std::string sample_of(const Tensor& tensor) {
  std::string sample(std::min(kSampleBytes, tensor.byte_size()), '\0');
  if (!sample.empty()) tensor.storage()->read((tensor.byte_size() - sample.size()) / 2, sample);
  return sample;
}

// Splits each group by `key`, and drops the values that are left alone.
std::vector<Group> refine(const std::vector<Group>& groups, Fingerprint key) {
  std::vector<Group> finer;
  for (const Group& group : groups) {
    std::unordered_map<std::string, size_t> places;
    for (Value* value : group) {
      const auto [entry, is_new] = places.try_emplace(key(*value->initializer()), finer.size());
      if (is_new) finer.emplace_back();
      finer[entry->second].push_back(value);
    }
  }
  std::erase_if(finer, [](const Group& group) { return group.size() < 2; });
  return finer;
}

void deduplicate(Rewriter& rewriter, const Graph& graph) {
  std::vector<Group> groups = {graph.initializers()};
  // Inputs and outputs are known to callers by name.
  std::erase_if(groups[0], [](const Value* value) {
    return value->is_input() || value->is_output() || !value->initializer() ||
           !is_readable(*value->initializer());
  });
  // Each test costs more than the last, and sees only what that one could not tell apart.
  for (const Fingerprint key : {type_of, sample_of, content_digest}) groups = refine(groups, key);

  for (const Group& group : groups) {
    for (const Value* duplicate : std::span(group).subspan(1)) {
      std::ignore = rewriter.restructure(graph.sink(), [&](Match&, Edit& edit) {
        if (!duplicate->uses().empty()) return edit.replace(duplicate, group[0]);
        edit.discard(duplicate);
        return Outcome::ok();
      });
    }
  }
}

void merge_initializers(Rewriter& rewriter) {
  for (const Graph* graph : all_graphs(rewriter.model())) deduplicate(rewriter, *graph);
}

}  // namespace

Surgeon deduplicate_initializers() {
  return {.name = "DeduplicateInitializers",
          .summary = "Merges the initializers of a graph that have equal type, shape and bytes.",
          .run = merge_initializers};
}

}  // namespace graft::surgeons
