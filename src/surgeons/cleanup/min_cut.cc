// A group becomes an edge of capacity 1, which all of its items can enter and leave freely. The
// groups to split are then a minimum cut, and augmenting paths find it.
#include "surgeons/cleanup/min_cut.h"

#include <cstdint>

namespace graft::cleanup {
namespace {

class FlowNetwork {
 public:
  static constexpr size_t kSource = 0, kSink = 1;

  explicit FlowNetwork(size_t vertices) : leaving_(vertices) {}

  // Edges come in pairs, so that of `edge ^ 1` is the way back.
  void connect(size_t from, size_t to, size_t capacity) {
    leaving_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    leaving_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  /// Sends one more unit, if it can. If not, `reaches` tells the source's side of a minimum cut.
  bool augment() {
    arrival_.assign(leaving_.size(), kUnreached);
    arrival_[kSource] = 0;
    std::vector<size_t> queue = {kSource};
    for (size_t done = 0; done < queue.size() && !reaches(kSink); ++done) {
      for (const size_t edge : leaving_[queue[done]]) {
        if (edges_[edge].room == 0 || reaches(edges_[edge].to)) continue;
        arrival_[edges_[edge].to] = edge;
        queue.push_back(edges_[edge].to);
      }
    }
    if (!reaches(kSink)) return false;
    for (size_t at = kSink; at != kSource; at = edges_[arrival_[at] ^ 1].to) {
      --edges_[arrival_[at]].room;
      ++edges_[arrival_[at] ^ 1].room;
    }
    return true;
  }

  bool reaches(size_t vertex) const { return arrival_[vertex] != kUnreached; }

 private:
  static constexpr size_t kUnreached = SIZE_MAX;

  struct Edge {
    size_t to;
    size_t room;
  };

  std::vector<std::vector<size_t>> leaving_;
  std::vector<Edge> edges_;
  std::vector<size_t> arrival_;
};

}  // namespace

std::optional<std::vector<bool>> split_fewest(size_t count,
                                              const std::vector<std::vector<size_t>>& groups,
                                              size_t bound) {
  FlowNetwork network(count + 2 * groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    const size_t entry = count + 2 * group, exit = entry + 1;
    network.connect(entry, exit, 1);
    for (const size_t item : groups[group]) {
      network.connect(item, entry, bound);
      network.connect(exit, item, bound);
    }
  }
  for (size_t flow = 0; flow < bound; ++flow) {
    if (network.augment()) continue;
    std::vector<bool> sides(count);
    for (size_t item = 0; item < count; ++item) sides[item] = network.reaches(item);
    return sides;
  }
  return std::nullopt;
}

}  // namespace graft::cleanup
