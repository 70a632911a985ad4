#pragma once

#include <memory>
#include <mutex>

#include "graft/recipes.h"
#include "tensor/recipe.h"

namespace graft {

class JointPass;

/// A `recipes::Pass` that has been checked, and measured in bytes.
struct CheckedPass {
  struct Operand {
    uint64_t block;
    uint64_t size;
  };

  explicit CheckedPass(recipes::Pass pass);

  std::string operation;
  std::string identity;
  Sources sources;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  uint64_t blocks = 0;
  bool has_short_block = false;
  /// It has one source and one result, and treats a block alike wherever that lies.
  bool is_cast = false;
  std::function<void(const recipes::Pass::Blocks&)> compute;
};

/// One result of a pass.
class PassResult final : public Recipe {
 public:
  PassResult(std::shared_ptr<const CheckedPass> pass, size_t index);
  ~PassResult() override;

  const CheckedPass& pass() const { return *pass_; }
  size_t index() const { return index_; }
  /// The pass, joined with those that it reads from.
  const JointPass& joint() const;

  void read(uint64_t offset, std::span<char> out) const override;
  uint64_t chunk_bytes() const override;

 private:
  std::shared_ptr<const CheckedPass> pass_;
  size_t index_;
  mutable std::once_flag joined_;
  mutable std::unique_ptr<JointPass> joint_;
};

/// The result of a pass that `is_cast`.
Tensor result_of_cast(recipes::Pass pass);

/// Null unless the first `size` bytes of `storage` are all of a result of a pass.
const PassResult* as_whole_result(const Storage& storage, uint64_t size);

}  // namespace graft
