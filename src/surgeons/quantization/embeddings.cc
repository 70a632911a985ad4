// Surgeons that make a token embedding and the output head that mirrors it take less room.
#include <algorithm>
#include <cmath>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "graft/surgeon.h"
#include "ir/walk.h"
#include "recognition/nbits.h"
#include "rewrite/build.h"
#include "surgeons/quantization/int8_blocks.h"
#include "tensor/equality.h"

namespace graft::surgeons {
namespace {

constexpr OpId kQuantizedGather = ms("GatherBlockQuantized");
enum GatherSlot : uint8_t { kTable, kIndices, kScales, kZeroPoints };
constexpr int64_t kBlockSize = 32;

// The nodes of that operator that look up rows of a constant matrix.
std::vector<const Node*> lookups(Rewriter& rewriter, OpId op) {
  std::vector<const Node*> found;
  for (const Node* node : rewriter.model().graph().nodes()) {
    const Tensor* table =
        node->is(op) ? rewriter.analysis().constant(node->input(kTable)) : nullptr;
    if (table && table->shape().size() == 2 && table->size() > 0 &&
        node->int_or(op == kQuantizedGather ? "gather_axis" : "axis", 0) == 0 &&
        !rewriter.analysis().constant(node->input(kIndices)))
      found.push_back(node);
  }
  return found;
}

// Calls `visit` with each lookup and each product by a constant.
template <class Visit>
void for_each_pair(Rewriter& rewriter, OpId lookup_op, OpId product_op, Visit visit) {
  const std::vector<const Node*> embeddings = lookups(rewriter, lookup_op);
  for (const Node* head : rewriter.model().graph().nodes()) {
    if (!head->is(product_op) || !rewriter.analysis().constant(head->input(1))) continue;
    for (const Node* embedding : embeddings)
      if (head->is_linked()) visit(*embedding, *head);
  }
}

// A runtime would fold a Transpose of the table into a second copy, so Gemm transposes it.
void tie_floats(Rewriter& rewriter, const Node& embedding, const Node& head) {
  const Value* table = embedding.input(kTable);
  const Tensor& rows = *rewriter.analysis().constant(table);
  const Node* transpose = produced_by(head.input(1), "Transpose");
  if (transpose && transpose->input(0) == table) return;
  const Tensor& columns = *rewriter.analysis().constant(head.input(1));
  const int64_t tokens = rows.shape()[0], width = rows.shape()[1];
  if (!is_float(rows.dtype()) || columns.shape() != Ints{width, tokens} ||
      !have_same_elements(rows, columns.transposed({1, 0})))
    return;
  std::ignore = rewriter.rewrite(head, [&](Match& m, Edit& edit) {
    const Value* x = head.input(0);
    const bool is_matrix = m.shape(x) && m.shape(x)->size() == 2;
    const Value* y = edit.op("Gemm", {is_matrix ? x : build::reshape(edit, x, {-1, width}), table},
                             {{"transB", int64_t{1}}});
    if (is_matrix) return edit.replace(head.output(), y);
    const Value* leading = build::slice(edit, edit.op("Shape", {x}), 0, 0, -1);
    return edit.replace(
        head.output(),
        edit.op("Reshape", {y, build::concat(edit, {leading, edit.ints({tokens})}, 0)}));
  });
}

const Value* shaped(Edit& edit, const Value* value, const Tensor& like) {
  const bool fits = edit.analysis().constant(value)->shape() == like.shape();
  return fits ? value : build::reshape(edit, value, like.shape());
}

void tie_quantized(Rewriter& rewriter, const Node& embedding, const Node& head) {
  Analysis& analysis = rewriter.analysis();
  if (before_reshapes(head.input(nbits::kCodes)) == before_reshapes(embedding.input(kTable)))
    return;
  constexpr std::pair<size_t, size_t> kSlots[] = {
      {kScales, nbits::kScales}, {kZeroPoints, nbits::kZeroPoints}, {kTable, nbits::kCodes}};
  for (const auto& [from, to] : kSlots) {
    if (!embedding.input(from) && !head.input(to)) continue;
    const Tensor* a = analysis.constant(embedding.input(from));
    const Tensor* b = analysis.constant(head.input(to));
    if (!a || !b || !have_same_elements(*a, *b)) return;
  }
  std::ignore = rewriter.rewrite(head, [&](Match& m, Edit& edit) {
    Inputs inputs = head.inputs();
    for (const auto& [from, to] : kSlots)
      if (head.input(to)) inputs[to] = shaped(edit, embedding.input(from), *m.constant(inputs[to]));
    return edit.replace(head, edit.copy_of(head, inputs));
  });
}

void tie(Rewriter& rewriter) {
  for_each_pair(rewriter, "Gather", "MatMul", std::bind_front(tie_floats, std::ref(rewriter)));
  for_each_pair(rewriter, kQuantizedGather, nbits::kOp,
                std::bind_front(tie_quantized, std::ref(rewriter)));
}

Outcome quantize_lookup(Match& m, Edit& edit) {
  const Node& old = m.root();
  const Value* source = old.input(kTable);
  GRAFT_TRY(m.prove_dtype(source, {DType::float32, DType::float16}));
  const Tensor& table = *m.constant(source);
  if (table.shape()[1] % kBlockSize != 0)
    return m.decline("shape-mismatch", "the rows of {} must be a multiple of {} long",
                     m.describe(source), kBlockSize);
  const auto [codes, scales, zeros] = quantize_to_int8(table, kBlockSize);
  edit.approximate("int8-embedding", text("{} is rounded to 8 bits", source));
  const Inputs inputs = {edit.constant(codes, source->name + "_Q8"), old.input(kIndices),
                         edit.constant(scales, source->name + "_scales"),
                         edit.constant(zeros, source->name + "_zp")};
  return edit.replace(old.output(), edit.op(kQuantizedGather, inputs,
                                            {{"bits", int64_t{8}},
                                             {"block_size", kBlockSize},
                                             {"gather_axis", int64_t{0}},
                                             {"quantize_axis", int64_t{1}}}));
}

// Positions and rotation angles are looked up too, so only what the model calls things can tell.
void quantize(Rewriter& rewriter) {
  for (const Node* lookup : lookups(rewriter, "Gather")) {
    const Value* indices = before_index_moves(rewriter.analysis(), lookup->input(kIndices));
    if ((indices && indices->is_input() && indices->name == "input_ids") ||
        (lookup->name + " " + lookup->input(kTable)->name).find("embed_tokens") !=
            std::string::npos)
      std::ignore = rewriter.rewrite(*lookup, quantize_lookup);
  }
}

// Over rows spread through both: about 0.1 for one matrix at 4 and at 8 bits, and 1.4 for two.
double relative_difference(const NBitsWeight& a, const NBitsWeight& b) {
  constexpr int64_t kSampledRows = 256;
  double error = 0, size = 0;
  for (int64_t row = 0; row < a.rows; row += a.rows / kSampledRows + 1) {
    const std::vector<double> x = a.dequantized_row(row), y = b.dequantized_row(row);
    for (size_t i = 0; i < x.size(); ++i) {
      error += (x[i] - y[i]) * (x[i] - y[i]);
      size += x[i] * x[i];
    }
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

Outcome share_table(Match& m, Edit& edit, const Node& embedding, NBitsWeight table) {
  constexpr double kMostDifferent = 0.5;
  const Node& head = m.root();
  if (table.block_size <= 0 || table.depth % table.block_size != 0 ||
      head.input(nbits::kGroupIndex))
    return m.decline("weight-layout", "it has a g_idx, or the table has a partial block");
  NBitsWeight own;
  GRAFT_TRY(read_nbits_weight(m.analysis(), head, own));
  GRAFT_TRY(read_nbits_tensors(m.analysis(), embedding.input(kTable), embedding.input(kScales),
                               embedding.input(kZeroPoints), table));
  GRAFT_TRY(m.prove_same_dtype(embedding.input(kScales), head.input(nbits::kScales)));
  if (const double difference = relative_difference(own, table); !(difference <= kMostDifferent))
    return m.decline("not-tied", "its weight differs from {} by {:.0f}%, so it is another matrix",
                     embedding.input(kTable), 100 * difference);
  edit.approximate("shared-head", text("{} takes its weight from the 8-bit embedding", head));
  const Inputs inputs = {head.input(nbits::kInput),
                         shaped(edit, embedding.input(kTable), table.codes),
                         embedding.input(kScales),
                         embedding.input(kZeroPoints),
                         nullptr,
                         head.input(nbits::kBias)};
  return edit.replace(
      head, edit.copy_of(head, inputs, {{"bits", table.bits}, {"block_size", table.block_size}}));
}

void share(Rewriter& rewriter) {
  for_each_pair(
      rewriter, kQuantizedGather, nbits::kOp, [&](const Node& embedding, const Node& head) {
        const Tensor& codes = *rewriter.analysis().constant(embedding.input(kTable));
        const NBitsWeight table{head.int_or("N", 0), head.int_or("K", 0),
                                embedding.int_or("bits", 4), embedding.int_or("block_size", 128)};
        if (table.bits != 8 || codes.shape() != Ints{table.rows, table.depth} ||
            normalize_axis(embedding.int_or("quantize_axis", 1), 2) != 1U ||
            before_reshapes(head.input(nbits::kCodes)) == before_reshapes(embedding.input(kTable)))
          return;
        std::ignore = rewriter.rewrite(
            head, [&](Match& m, Edit& edit) { return share_table(m, edit, embedding, table); });
      });
}

}  // namespace

Surgeon tie_word_embeddings() {
  return {
      .name = "TieWordEmbeddings",
      .summary = "Makes an embedding and an output head that hold the same weight store it once.",
      .run = tie};
}

Surgeon quantize_embedding_int8() {
  return {.name = "QuantizeEmbeddingInt8",
          .summary = "Quantises the token embedding to 8 bits, in blocks of 32.",
          .declines = {"shape-mismatch"},
          .run = quantize};
}

Surgeon share_embedding_lm_head() {
  return {.name = "ShareEmbeddingLmHead",
          .summary = "Makes a quantised output head read the 8-bit embedding that it is tied to.",
          .declines = {"not-tied", "weight-layout"},
          .run = share};
}

}  // namespace graft::surgeons
