#include "tensor/write_plan.h"

#include <algorithm>
#include <map>

#include "tensor/joint_pass.h"

namespace graft {
namespace {

// What all the threads may hold together. With more threads, each takes smaller tiles.
constexpr uint64_t kWritingBytes = 160 << 20;
constexpr uint64_t kSmallestTileBytes = 8 << 20, kLargestTileBytes = 32 << 20;

class WritePlanner {
 public:
  explicit WritePlanner(size_t most_threads)
      : most_threads_(most_threads),
        tile_bytes_(std::clamp<uint64_t>(kWritingBytes / (2 * most_threads), kSmallestTileBytes,
                                         kLargestTileBytes)) {}

  void add(const Extent& extent) {
    if (extent.length == 0) return;
    const Storage& storage = *extent.storage;
    if (storage.depth() == 0) return plan_.plain.push_back(extent);
    if (add_pieces(extent)) return;
    const PassResult* result = as_whole_result(storage, extent.length);
    if (result && extent.start == 0) return join(*result, extent);
    if (extent.length < kChunkBytes) return plan_.plain.push_back(extent);
    share_reads(extent);
  }

  WritePlan finish() {
    for (const Group& group : groups_) share_passes(group);
    std::ranges::sort(plan_.plain, {}, &Extent::offset);
    for (auto& [memory, write] : tasks_by_memory_)
      plan_.tasks.push_back({memory, std::move(write)});
    if (!plan_.tasks.empty()) {
      const uint64_t fit = std::max<uint64_t>(kWritingBytes / plan_.tasks.front().memory, 1);
      plan_.threads = std::min<uint64_t>({most_threads_, fit, plan_.tasks.size() + 1});
    }
    return std::move(plan_);
  }

 private:
  // Results that come from one source, and where each goes.
  struct Group {
    std::shared_ptr<JointPass> pass;
    std::vector<Extent> extents;
  };

  bool add_pieces(const Extent& extent) {
    const Recipe* recipe = as_recipe(*extent.storage);
    if (!recipe) return false;
    uint64_t offset = extent.offset;
    for (const StorageRange& piece : recipe->split(extent.start, extent.length)) {
      add({piece.storage, offset, piece.length, piece.start});
      offset += piece.length;
    }
    return offset > extent.offset;
  }

  void join(const PassResult& result, const Extent& extent) {
    std::vector<size_t>& related = groups_by_source_[result.joint().main_source()];
    for (const size_t index : related)
      if (groups_[index].pass->try_add(result)) return groups_[index].extents.push_back(extent);
    related.push_back(groups_.size());
    groups_.push_back({std::make_shared<JointPass>(result.joint()), {extent}});
  }

  void share_passes(const Group& group) {
    if (group.extents.size() == 1 && group.pass->bytes() < kChunkBytes)
      return plan_.plain.push_back(group.extents.front());
    const auto shared = std::make_shared<const Group>(group);
    for (const Patch& patch : group.pass->patches(tile_bytes_)) {
      const uint64_t memory = group.pass->memory_for(patch);
      add_task(memory, [=](SeekableSink& sink) {
        shared->pass->run(patch, sink.workspace(memory),
                          [&](size_t output, uint64_t offset, std::string_view bytes) {
                            sink.seek(shared->extents[output].offset + offset);
                            sink.write(bytes);
                          });
      });
    }
  }

  void share_reads(const Extent& extent) {
    std::vector<Patch> patches;
    if (const Recipe* recipe = as_recipe(*extent.storage); recipe && extent.start == 0)
      patches = recipe->tiles(extent.length, 1, tile_bytes_);
    if (patches.empty())
      patches = patches_in_a_row(extent.start, extent.length, extent.storage->chunk_bytes());
    for (const Patch& patch : patches) {
      add_task(patch.count * patch.length, [=](SeekableSink& sink) {
        char* bytes = sink.workspace(patch.count * patch.length);
        read_patch(*extent.storage, patch, bytes);
        for (uint64_t run = 0; run < patch.count; ++run) {
          sink.seek(extent.offset + patch.start - extent.start + run * patch.stride);
          sink.write({bytes + run * patch.length, patch.length});
        }
      });
    }
  }

  // The recipes that a task reads take memory of their own, up to about as much again.
  void add_task(uint64_t workspace, std::function<void(SeekableSink&)> write) {
    tasks_by_memory_.emplace(2 * workspace, std::move(write));
  }

  size_t most_threads_;
  uint64_t tile_bytes_;
  std::vector<Group> groups_;
  std::map<std::string, std::vector<size_t>> groups_by_source_;
  std::multimap<uint64_t, std::function<void(SeekableSink&)>, std::greater<>> tasks_by_memory_;
  WritePlan plan_;
};

}  // namespace

WritePlan plan_writing(const Extents& extents, size_t most_threads) {
  WritePlanner planner(std::max<size_t>(most_threads, 1));
  // Gaps are written too, so that small tensors can be gathered across them.
  const auto zeros = Tensor::zeros(DType::uint8, {}).storage();
  uint64_t end = 0;
  for (const Extent& extent : extents.list()) {
    planner.add({zeros, end, extent.offset - end});
    planner.add(extent);
    end = extent.offset + extent.length;
  }
  return planner.finish();
}

}  // namespace graft
