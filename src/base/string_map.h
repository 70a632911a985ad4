#pragma once

#include <tsl/robin_map.h>

namespace graft {

/// For tables with an entry for each node. It is flat and keeps its hashes, so a search seldom
/// misses the cache more than once. Inserting moves the entries.
template <class Key, class Mapped>
using StringMap = tsl::robin_map<Key, Mapped, std::hash<Key>, std::equal_to<Key>,
                                 std::allocator<std::pair<Key, Mapped>>, true>;

}  // namespace graft
