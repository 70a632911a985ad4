// The form of quantised weights that providers without MatMulNBits read.
#include <algorithm>

#include "base/strings.h"
#include "graft/recipes.h"
#include "graft/surgeon.h"
#include "graft/text.h"
#include "recognition/nbits.h"
#include "rewrite/build.h"
#include "tensor/block_matrix.h"
#include "tensor/recipe.h"

namespace graft::surgeons {
namespace {

DType code_type(int64_t bits, bool is_signed) {
  if (bits == 2) return is_signed ? DType::int2 : DType::uint2;
  if (bits == 4) return is_signed ? DType::int4 : DType::uint4;
  return is_signed ? DType::int8 : DType::uint8;
}

// The first row settles it for most, whose other rows may be costly to make.
bool is_centred(const BlockMatrix& matrix) {
  if (!matrix.zero_points) return true;
  const auto is_middle = [&](const Tensor& rows) {
    return rows.bytes().find_first_not_of(static_cast<char>(matrix.format.middle_code())) ==
           std::string::npos;
  };
  const Tensor zeros = matrix.unpacked_zero_points();
  return is_middle(zeros.sliced(0, 0, 1)) && is_middle(zeros);
}

const Value* stage_dequantized(Edit& edit, const Options& options, const BlockMatrix& matrix,
                               const std::string& name) {
  const BlockFormat& format = matrix.format;
  const Ints* signed_bits = options.find<Ints>("signed_bits");
  const bool is_signed = signed_bits && std::ranges::count(*signed_bits, format.bits) > 0;
  const bool transposes = options.get<bool>("transpose");
  const bool by_row = format.blocks(matrix.columns) == 1;
  const auto turned = [&](const Tensor& rows) {
    return transposes ? rows : rows.transposed({1, 0});
  };
  const auto by_block = [&](const Tensor& rows) {
    return by_row ? rows.reshaped({matrix.rows()}) : turned(rows);
  };
  const auto typed = [&](Tensor codes) {
    if (is_signed)
      codes = recipes::apply(recipes::Binary::subtract, codes,
                             filled_with_byte(DType::uint8, codes.shape(),
                                              static_cast<uint8_t>(format.middle_code())));
    return recipes::cast(codes, code_type(format.bits, is_signed));
  };

  Inputs inputs = {edit.constant(typed(turned(matrix.unpacked_codes())), name + ".qweight"),
                   edit.constant(by_block(matrix.scales), name + ".scales")};
  if (!is_signed || options.get<bool>("zero_points") || !is_centred(matrix))
    inputs.push_back(
        edit.constant(typed(by_block(matrix.unpacked_zero_points())), name + ".qzeros"));
  Attributes attributes = {{"axis", int64_t{transposes == by_row ? 0 : 1}}};
  if (!by_row) attributes.push_back({"block_size", format.block_size});
  const Value* numbers = edit.op("DequantizeLinear", inputs, std::move(attributes));
  return transposes ? build::transpose(edit, numbers, {1, 0}) : numbers;
}

Outcome to_dequantize_linear(Match& m, Edit& edit, const Options& options) {
  const Node& old = m.root();
  GRAFT_TRY(m.prove_attributes_among(old, {"K", "N", "bits", "block_size", "accuracy_level"}));
  if (old.input(nbits::kGroupIndex)) return m.decline("has-g_idx", "it has a g_idx");
  NBitsWeight weight;
  GRAFT_TRY(read_nbits_weight(m.analysis(), old, weight));
  if (weight.zero_points && weight.zero_points->dtype() != DType::uint8)
    return m.decline("weight-layout", "its zero points are floats");
  GRAFT_TRY(m.prove_same_dtype(old.input(nbits::kInput), old.input(nbits::kScales)));
  const auto [opset, ir_version] = weight.bits == 2 ? std::pair(25, 13) : std::pair(21, 10);
  if (m.opset() < opset || edit.graph().model().ir_version < ir_version)
    return m.decline("opset", "blocks of {} bits need opset {} and IR version {}", weight.bits,
                     opset, ir_version);

  // Level 1 asks for float32, and higher ones let the kernel round its activations.
  if (const int64_t level = old.int_or("accuracy_level", 0); level != 0)
    edit.remark({level == 1 ? Fidelity::exact : Fidelity::approximate, "accuracy-level",
                 text("accuracy_level={} is dropped", level)});
  const BlockMatrix matrix = {
      .format = {static_cast<int>(weight.bits), weight.block_size, !weight.zero_points},
      .columns = weight.depth,
      .codes = weight.codes,
      .scales = weight.scales,
      .zero_points = weight.zero_points};
  const Value* y =
      edit.op("MatMul", {old.input(nbits::kInput),
                         stage_dequantized(edit, options, matrix, old.input(nbits::kCodes)->name)});
  const Value* bias = old.input(nbits::kBias);
  return edit.replace(old.output(), bias ? edit.op("Add", {y, bias}) : y);
}

void visit_nbits(Rewriter& rewriter, const Node& node) {
  if (!node.input(nbits::kInput) || !node.input(nbits::kCodes) || !node.output()) return;
  const auto is_called = [&](const std::string& pattern) {
    return matches_wildcards(pattern, node.name) ||
           matches_wildcards(pattern, node.input(nbits::kCodes)->name) ||
           matches_wildcards(pattern, node.output()->name);
  };
  if (const auto* names = rewriter.options().find<std::vector<std::string>>("exclude");
      names && std::ranges::any_of(*names, is_called))
    return;
  std::ignore = rewriter.rewrite(node, [&](Match& m, Edit& edit) {
    return to_dequantize_linear(m, edit, rewriter.options());
  });
}

}  // namespace

Surgeon matmul_nbits_to_dequantize_linear() {
  return {.name = "MatMulNBitsToDequantizeLinear",
          .summary = "Replaces MatMulNBits with DequantizeLinear and MatMul, on the same codes.",
          .options = {{"signed_bits", OptionType::integers, "",
                       "Codes of these widths become signed, as with [4] or [4,8]."},
                      {"zero_points", OptionType::boolean, "false",
                       "Writes the zero points of signed codes even if they are all 0."},
                      {"transpose", OptionType::boolean, "false",
                       "Keeps a row for each result, and puts a Transpose before the MatMul."},
                      {"exclude", OptionType::strings, "",
                       "Nodes to leave, by their name or that of their codes or result. * stands "
                       "for any text."}},
          .declines = {"has-g_idx", "not-constant", "weight-layout"},
          .run = Surgeon::visiting({{{nbits::kOp}, visit_nbits}})};
}

}  // namespace graft::surgeons
