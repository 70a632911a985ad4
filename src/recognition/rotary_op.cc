#include "recognition/rotary_op.h"

#include "ir/walk.h"

namespace graft {

const Node* rotation_of_merged_heads(Analysis& analysis, const Value* value, int64_t heads,
                                     int64_t size) {
  const Node* node = value->producer();
  if (!node || !(node->is("RotaryEmbedding") || node->is(ms("RotaryEmbedding")))) return nullptr;
  for (const Attribute& attribute : node->attributes)
    if (attribute.name != "num_heads" && attribute.name != "interleaved" &&
        attribute.name != "rotary_embedding_dim")
      return nullptr;
  const Shape* shape = analysis.shape(value);
  if (!shape || shape->size() != 3 || shape->back() != Dim(heads) * size) return nullptr;
  // Unless it rotates part of each head, ONNX Runtime's operator takes their size from the tables.
  if (node->op().domain.empty() || node->int_or("rotary_embedding_dim", 0) != 0)
    return node->int_or("num_heads", 0) == heads ? node : nullptr;
  const Shape* table = analysis.shape(node->input(2));
  return table && table->size() == 2 && table->back() * 2 == size ? node : nullptr;
}

bool rotate_alike(const Node& a, const Node& b) {
  for (size_t slot = 1; slot < 4; ++slot)
    if (a.input(slot) != b.input(slot)) return false;
  return a.op() == b.op() && a.int_or("interleaved", 0) == b.int_or("interleaved", 0) &&
         a.int_or("rotary_embedding_dim", 0) == b.int_or("rotary_embedding_dim", 0);
}

std::optional<TableRotation> read_table_rotation(Analysis& analysis, const Node& rotation,
                                                 int64_t size) {
  const int64_t partial = rotation.int_or("rotary_embedding_dim", 0);
  TableRotation result{rotation.input(0),
                       rotation.input(1),
                       rotation.input(2),
                       rotation.input(3),
                       rotation.int_or("interleaved", 0) != 0,
                       partial ? partial : size};
  if (!rotation.op().domain.empty()) {
    result.positions = rotation.input(1);
    result.cos = rotation.input(2);
    result.sin = rotation.input(3);
  } else if (!result.positions) {
    const Node* cos = produced_by(result.cos, "Gather");
    const Node* sin = produced_by(result.sin, "Gather");
    if (!cos || !sin || cos->input(1) != sin->input(1) || analysis.of(*cos).axis(0) != 0 ||
        analysis.of(*sin).axis(0) != 0)
      return std::nullopt;
    result.cos = cos->input(0);
    result.sin = sin->input(0);
    result.positions = cos->input(1);
    // Kernels take two tables of one shape.
    if (analysis.type(result.cos).shape != analysis.type(result.sin).shape) return std::nullopt;
  }
  for (const Value* table : {result.cos, result.sin}) {
    const Shape* shape = analysis.shape(table);
    if (!shape || shape->size() != 2 || shape->back() * 2 != result.width ||
        analysis.dtype(table) != analysis.dtype(result.input))
      return std::nullopt;
  }
  return result;
}

}  // namespace graft
