#include "recognition/projection.h"

#include "ir/walk.h"

namespace graft {

std::optional<Projection> read_projection(const Value* value) {
  const auto product_of = [](const Value* result) {
    const Node* plain = produced_by(result, "MatMul");
    return plain ? plain : produced_by(result, ms("MatMulNBits"));
  };
  if (const Node* product = product_of(value)) return Projection{product};
  const Node* sum = produced_by(value, "Add");
  for (size_t slot = 0; sum && slot < 2; ++slot)
    if (const Node* product = product_of(sum->input(slot)))
      return Projection{product, sum, sum->input(1 - slot)};
  return std::nullopt;
}

}  // namespace graft
