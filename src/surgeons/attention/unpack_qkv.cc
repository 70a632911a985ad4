#include <array>

#include "graft/surgeon.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "recognition/nbits.h"
#include "recognition/projection.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

/// Q, K and V, or what each is computed from.
using Parts = std::array<const Value*, 3>;
constexpr std::array kPartNames = {"q", "k", "v"};

// Takes a packed value apart by moving the cut up into the weights that compute it.
class Unpacker {
 public:
  Unpacker(Match& m, Edit& edit, int64_t heads, int64_t kv_heads, int64_t head_size)
      : m_(m),
        edit_(edit),
        heads_{heads, kv_heads, kv_heads},
        widths_{heads * head_size, kv_heads * head_size, kv_heads * head_size} {}

  Outcome unpack(const Value* packed, Parts& parts) {
    const Node* concat = produced_by(packed, "Concat");
    if (!concat) return cut_projection(packed, parts);
    if (take_pieces(packed, -1, parts)) return Outcome::ok();
    return cut_rotated(*concat, parts);
  }

 private:
  int64_t total_width() const { return widths_[0] + widths_[1] + widths_[2]; }

  bool has_width(const Value* value, int64_t axis, int64_t width) const {
    const Shape* shape = m_.shape(value);
    const auto counted = shape ? normalize_axis(axis, shape->size()) : std::nullopt;
    return counted && (*shape)[*counted] == width;
  }

  // `axis` counts from the end.
  bool acts_along(const Node& node, int64_t axis) const {
    const Shape* shape = m_.shape(node.input(0));
    return shape && m_.analysis().of(node).axis(0) == normalize_axis(axis, shape->size());
  }

  bool take_pieces(const Value* whole, int64_t axis, Parts& parts) const {
    const Node* concat = produced_by(whole, "Concat");
    if (!concat || concat->input_count() != parts.size() || !acts_along(*concat, axis))
      return false;
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = concat->input(i);
      if (!has_width(parts[i], axis, widths_[i])) return false;
    }
    return true;
  }

  Parts slices_of(const Tensor& whole, size_t axis, std::string_view role) {
    Parts parts{};
    int64_t start = 0;
    for (size_t i = 0; i < parts.size(); start += widths_[i++])
      parts[i] = edit_.constant(whole.sliced(axis, start, widths_[i]),
                                text("unpack_{}_{}", kPartNames[i], role));
    return parts;
  }

  Outcome cut_parameter(const Value* whole, int64_t axis, std::string_view role, Parts& parts) {
    if (!has_width(whole, axis, total_width()))
      return m_.decline("shape-mismatch", "{} must have size {} on axis {}", m_.describe(whole),
                        total_width(), axis);
    if (take_pieces(whole, axis, parts)) return Outcome::ok();
    GRAFT_TRY(m_.prove_constant(whole));
    const Tensor& tensor = *m_.constant(whole);
    parts = slices_of(tensor, *normalize_axis(axis, tensor.shape().size()), role);
    return Outcome::ok();
  }

  Outcome cut_matmul(const Node& matmul, Parts& parts) {
    const Value* weight = matmul.input(1);
    GRAFT_TRY(m_.prove_shape(weight, "[_, _]"));
    const Node* transpose = produced_by(weight, "Transpose");
    const bool by_rows = transpose && m_.analysis().of(*transpose).permutation() == Ints{1, 0};
    GRAFT_TRY(
        cut_parameter(by_rows ? transpose->input(0) : weight, by_rows ? -2 : -1, "weight", parts));
    for (const Value*& part : parts)
      part = edit_.op("MatMul",
                      {matmul.input(0), by_rows ? build::transpose(edit_, part, {1, 0}) : part});
    return Outcome::ok();
  }

  Outcome cut_quantized_matmul(const Node& matmul, Parts& parts) {
    NBitsWeight weight;
    GRAFT_TRY(read_nbits_weight(m_.analysis(), matmul, weight));
    const Parts codes = slices_of(weight.codes, 0, "weight");
    const Parts scales = slices_of(weight.scales, 0, "scales");
    const Parts zeros =
        weight.zero_points ? slices_of(*weight.zero_points, 0, "zero_points") : Parts{};
    Parts biases{};
    if (const Value* bias = matmul.input(nbits::kBias))
      GRAFT_TRY(cut_parameter(bias, -1, "bias", biases));
    for (size_t i = 0; i < parts.size(); ++i) {
      const Inputs inputs = {matmul.input(nbits::kInput),      codes[i], scales[i], zeros[i],
                             matmul.input(nbits::kGroupIndex), biases[i]};
      parts[i] = edit_.copy_of(matmul, inputs, {{"N", widths_[i]}}).output();
    }
    return Outcome::ok();
  }

  Outcome cut_projection(const Value* packed, Parts& parts) {
    const std::optional<Projection> projection = read_projection(packed);
    if (!projection)
      return m_.decline("not-a-projection", "{} must come from a MatMul or MatMulNBits", packed);
    const Node& matmul = *projection->product;
    GRAFT_TRY(m_.prove_single_use(packed));
    GRAFT_TRY(m_.prove_single_use(matmul.output()));
    m_.bind("W", total_width());
    GRAFT_TRY(m_.prove_shape(matmul.output(), "[..., W]"));
    GRAFT_TRY(projection->is_quantized() ? cut_quantized_matmul(matmul, parts)
                                         : cut_matmul(matmul, parts));
    if (!projection->sum) return Outcome::ok();
    Parts biases{};
    GRAFT_TRY(cut_parameter(projection->bias, -1, "bias", biases));
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = edit_.op("Add", {parts[i], biases[i]});
    return Outcome::ok();
  }

  // Concat(RotaryEmbedding(qk), v) with qk, v = Split(packed): Q and K rotated as one set of heads.
  Outcome cut_rotated(const Node& concat, Parts& parts) {
    const Node* rotary = produced_by(concat.input(0), "RotaryEmbedding");
    if (!rotary) rotary = produced_by(concat.input(0), ms("RotaryEmbedding"));
    const Node* split = rotary ? produced_by(rotary->input(0), "Split") : nullptr;
    if (!split || concat.input_count() != 2 || split->output_count() != 2 ||
        split->output(0) != rotary->input(0) || split->output(1) != concat.input(1) ||
        !acts_along(concat, -1) || !acts_along(*split, -1) ||
        !has_width(split->output(1), -1, widths_[2]) ||
        rotary->int_or("num_heads", 0) != heads_[0] + heads_[1])
      return m_.decline("not-a-projection", "the pieces of {} are not Q, K and V", concat);
    for (const Value* inner :
         {concat.output(), rotary->output(), split->output(0), split->output(1)})
      GRAFT_TRY(m_.prove_single_use(inner));
    GRAFT_TRY(cut_projection(split->input(0), parts));
    for (size_t i = 0; i < 2; ++i) {
      Inputs inputs = rotary->inputs();
      inputs[0] = parts[i];
      parts[i] = edit_.copy_of(*rotary, inputs, {{"num_heads", heads_[i]}}).output();
    }
    return Outcome::ok();
  }

  Match& m_;
  Edit& edit_;
  std::array<int64_t, 3> heads_;
  std::array<int64_t, 3> widths_;
};

}  // namespace

Surgeon unpack_group_query_attention_qkv() {
  Pattern p;
  const Var packed = p.value("packed");
  p.root(gqa::kOp, {packed, absent, absent, rest});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    GRAFT_TRY(m.prove_shape(packed, "[..., Packed]"));
    const std::optional<int64_t> width = m.dim("Packed").value();
    if (!width) return m.decline("unproven", "{} must have a fixed width", m.describe(packed));
    const int64_t heads = old.int_or("num_heads", 0), kv_heads = old.int_or("kv_num_heads", 0);
    if (heads <= 0 || kv_heads <= 0 || heads > *width || kv_heads > *width / 2 ||
        *width % (heads + 2 * kv_heads) != 0)
      return m.decline("heads", "{} does not divide into {} query heads and twice {} others",
                       m.describe(packed), heads, kv_heads);

    Parts parts{};
    GRAFT_TRY(Unpacker(m, edit, heads, kv_heads, *width / (heads + 2 * kv_heads))
                  .unpack(m[packed], parts));
    Inputs inputs = old.inputs();
    inputs.resize(std::max(inputs.size(), parts.size()));
    std::ranges::copy(parts, inputs.begin());
    return edit.replace(old, edit.copy_of(old, inputs));
  };

  return {.name = "UnpackGroupQueryAttentionQKV",
          .summary = "Splits the packed projection of a GroupQueryAttention into Q, K and V.",
          .declines = {"heads", "not-a-projection", "not-constant", "shape-mismatch", "unproven",
                       "used-elsewhere", "weight-layout"},
          .rules = {{std::move(p), rewrite}}};
}

}  // namespace graft::surgeons
