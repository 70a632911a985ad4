#include "surgeons/weights/integer_products.h"

#include <algorithm>
#include <cmath>

#include "graft/questions.h"
#include "graft/recipes.h"
#include "ops/runtime_ops.h"
#include "recognition/attention.h"
#include "recognition/attention_outline.h"
#include "rewrite/build.h"
#include "rewrite/engine.h"
#include "tensor/recipe.h"

namespace graft::weights {
namespace {

constexpr int64_t kDynamicQuantizeSince = 11;
// A longer sum of products could overflow its 32 bits.
constexpr int64_t kLongestSum = 1 << 16;
// A scale for each token takes two more passes over the input. Beside a product with this many
// results, they cost less than 2%.
constexpr int64_t kFewestResultsForTokenScales = 512;
constexpr float kHighestSignedCode = 127;

bool looks_only_back(Analysis& analysis, const Node& last) {
  if (last.is(gqa::kOp) || last.int_or("is_causal", 0) != 0 ||
      last.int_or("unidirectional", 0) != 0)
    return true;
  Attention attention;
  const bool is_readable = last.is("MatMul") || last.is("Attention") || last.is(mha::kOp);
  if (!is_readable || !read_attention(analysis, last, attention)) return false;
  absorb_joined_cache(analysis, attention);
  absorb_blind_rows(analysis, attention);
  MaskMeaning meaning;
  return attention.has_cache() ||
         (interpret_mask(analysis, attention.scores, meaning) && meaning.causal);
}

// Without VNNI, x86 adds the products of two neighbours in 16 bits, and saturates. It cannot if
// their two codes add up to 128 at most, which costs far less than giving up a bit of each.
RowRounder::Grid grid_that_never_saturates(size_t /*first*/, std::span<const float> row,
                                           RowRounder::Grid usual) {
  float furthest = 0;
  for (size_t i = 0; i < row.size(); i += 2) {
    const float a = row[i], b = i + 1 < row.size() ? row[i + 1] : 0;
    furthest = std::max({furthest, std::abs(a), std::abs(b), std::abs(a + b)});
  }
  return {furthest / kHighestSignedCode, usual.zero};
}

// Such a result is never far below 0.
bool is_rectified(const Value* value) {
  const Node* node = value->producer();
  return node && (node->op_type.ends_with("Gelu") || node->is("Relu") || node->is("Swish"));
}

// These are standard operators, which ONNX Runtime makes one kernel of, with any bias.
const Value* product_of_rounded(Edit& edit, const Value* x, const Weight& weight,
                                const BlockMatrix& matrix) {
  edit.approximate("dynamic-activations",
                   "activations are rounded to 8 bits with one scale for a whole batch; "
                   "dynamic=never is slower and more exact");
  const auto rounds_x = [&](const Use& use) {
    return use.node->is("DynamicQuantizeLinear") && use.node->is_linked() &&
           &use.node->graph() == &edit.graph() && use.node->output(1) && use.node->output(2);
  };
  const auto known = std::ranges::find_if(x->uses(), rounds_x);
  const Node& rounded = known != x->uses().end()
                            ? *known->node
                            : edit.node("DynamicQuantizeLinear", {x}, {}, {true, true, true});

  const Tensor codes = matrix.unpacked_codes();
  const Tensor middle = filled_with_byte(DType::uint8, codes.shape(),
                                         static_cast<uint8_t>(matrix.format.middle_code()));
  const Tensor centred =
      recipes::cast(recipes::apply(recipes::Binary::subtract, codes, middle), DType::int8);
  const Value* sums =
      edit.op("MatMulInteger",
              {rounded.output(0), edit.constant(centred.transposed({1, 0}), weight.name + ".codes"),
               rounded.output(2)});
  const Value* scales =
      edit.constant(matrix.scales.reshaped({matrix.rows()}), weight.name + ".scales");
  // The runtime fuses the product only if it has this node to itself.
  const Node& steps = edit.node("Mul", {rounded.output(1), scales}, {}, {true});
  return edit.op("Mul", {build::cast(edit, sums, DType::float32), steps.output()});
}

}  // namespace

bool is_encoder(Rewriter& rewriter) {
  Analysis& analysis = rewriter.analysis();
  // Such an output is a cache, also where the attention is of a form that graft cannot read.
  for (const Value* output : rewriter.model().graph().sink().inputs())
    if (const Shape* shape = analysis.shape(output); shape && shape->size() == 4) return false;
  bool attends = false;
  for (const Node* node : rewritable_nodes(rewriter.model())) {
    const Node* last = node->is("Softmax") ? product_weighted_by(*node) : nullptr;
    if (node->op_type.ends_with("Attention")) last = node;
    if (last && looks_only_back(analysis, *last)) return false;
    attends = attends || last;
  }
  return attends;
}

bool suits_integer_product(Analysis& analysis, const Weight& weight, const BlockFormat& format) {
  // A table is looked up in blocks, and experts are fused from them.
  return format.bits == 8 && !weight.is_looked_up() && weight.routers_before == 0 &&
         weight.columns() <= kLongestSum &&
         std::ranges::all_of(weight.readers, [&](const Reader& reader) {
           return analysis.dtype(reader.operand) == DType::float32 &&
                  reader.node->graph().opsets().version() >= kDynamicQuantizeSince;
         });
}

Rounded round_for_integer_product(const Weight& weight) {
  const BlockFormat whole_rows{8, (weight.columns() + 15) / 16 * 16, true};
  return {.matrix = round_to_blocks(weight.matrix, whole_rows, DType::float32, weight.name,
                                    {", pairs within 128", grid_that_never_saturates}),
          .is_for_integer_product = true};
}

const Value* integer_product(Edit& edit, const Value* x, const Weight& weight,
                             const BlockMatrix& matrix) {
  if (matrix.rows() < kFewestResultsForTokenScales || !is_rectified(x))
    return product_of_rounded(edit, x, weight, matrix);
  // A few tokens get huge activations here, which would leave the others no steps.
  const Value* largest = edit.op(
      "Max", {build::reduce(edit, "ReduceMax", x, {-1}, true), edit.scalar(DType::float32, 1)});
  const Value* levelled = edit.op("Div", {x, largest});
  return edit.op("Mul", {product_of_rounded(edit, levelled, weight, matrix), largest});
}

void hasten_gelu_before(Rewriter& rewriter, const Node& product) {
  const Node* gelu = product.input(0)->producer();
  if (!gelu || !(gelu->is("Gelu") || gelu->is(ms("Gelu"))) ||
      gelu->string_or("approximate", "none") != "none" || sole_reader(gelu->output()) != &product)
    return;
  std::ignore = rewriter.rewrite(*gelu, [&](Match&, Edit& edit) {
    edit.approximate("tanh-gelu",
                     "a Gelu whose result is rounded uses tanh, which is off by 0.0005 at most");
    const Attributes by_tanh = {{"approximate", std::string("tanh")}};
    return edit.replace(gelu->output(), gelu->is("Gelu")
                                            ? edit.op("Gelu", {gelu->input(0)}, by_tanh)
                                            : edit.op(ms("FastGelu"), {gelu->input(0)}));
  });
}

}  // namespace graft::weights
