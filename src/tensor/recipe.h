#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/storage.h"

namespace graft {

using Sources = std::vector<std::shared_ptr<const Storage>>;

/// Bytes that are computed. Every other storage holds its bytes, in a file or in memory.
class Recipe : public Storage {
 public:
  /// What is done to the sources. It says nothing of which they are.
  const std::string& operation() const { return operation_; }
  const Sources& sources() const { return sources_; }

  std::string identity() const final { return identity_; }
  int depth() const final { return depth_; }

 protected:
  Recipe(std::string operation, Sources sources);

 private:
  std::string operation_;
  Sources sources_;
  std::string identity_;
  int depth_ = 0;
};

/// Memory that is not zeroed, and is aligned for any element type.
inline auto scratch(uint64_t bytes) { return std::make_unique_for_overwrite<char[]>(bytes); }

}  // namespace graft
