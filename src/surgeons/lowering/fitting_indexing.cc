// Other ways to pick and join elements. They need fixed sizes, as do the providers that need them.
#include <algorithm>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

constexpr int64_t kBytesInWord = 4;

Outcome read_sizes(Match& m, const Value* value, Ints& sizes) {
  const std::optional<Ints> known = m.shape(value) ? to_ints(*m.shape(value)) : std::nullopt;
  if (!known || std::ranges::count(*known, 0) > 0)
    return m.decline("unproven", "{} must have fixed sizes, and none of 0", m.describe(value));
  sizes = *known;
  return Outcome::ok();
}

int64_t count_in(const Ints& sizes, size_t first, size_t last = SIZE_MAX) {
  return product(to_shape(sizes), first, last).value().value_or(0);
}

const Value* int32(Edit& edit, double number) { return edit.scalar(DType::int32, number); }

// Rows of a matrix of bytes, which is read as one of int32 so that it stays as small.
const Value* gather_by_words(Edit& edit, const Tensor& bytes, const Value* rows) {
  const Tensor words(DType::int32, {bytes.shape()[0], bytes.shape()[1] / kBytesInWord},
                     bytes.storage());
  const Value* picked =
      unsqueeze(edit, edit.op("Gather", {edit.constant(words, "words"), rows}), {2});
  // The sign is bit 31, which is taken off here and put back into the last byte.
  const Value* sign = cast(edit, edit.op("Less", {picked, int32(edit, 0)}), DType::int32);
  const Value* half = edit.op("Mul", {sign, int32(edit, 1 << 30)});
  const Value* low = edit.op("Add", {edit.op("Add", {picked, half}), half});
  const auto by_byte = [&](const Ints& numbers) {
    return edit.constant(Tensor::from_ints(DType::int32, {kBytesInWord}, numbers));
  };
  const Value* shifted = edit.op("Div", {low, by_byte({1, 1 << 8, 1 << 16, 1 << 24})});
  const Value* above =
      edit.op("Mul", {edit.op("Div", {shifted, int32(edit, 256)}), int32(edit, 256)});
  return edit.op(
      "Add", {edit.op("Sub", {shifted, above}), edit.op("Mul", {sign, by_byte({0, 0, 0, 128})})});
}

// For each tuple of indices, its row among the `[batches * indexed sizes, rest]` of the data.
const Value* rows_of_tuples(Edit& edit, const Value* tuples, int64_t batches, const Ints& indexed) {
  const int64_t depth = std::ssize(indexed);
  Ints strides, starts;
  for (size_t axis = 0; axis < indexed.size(); ++axis)
    strides.push_back(count_in(indexed, axis + 1));
  for (int64_t batch = 0; batch < batches; ++batch) starts.push_back(batch * count_in(indexed, 0));
  tuples = reshape(edit, tuples, {batches, -1, depth});
  tuples = edit.op("Where", {edit.op("Less", {tuples, edit.ints({0})}),
                             edit.op("Add", {tuples, edit.ints(indexed)}), tuples});
  const Value* rows =
      reduce(edit, "ReduceSum", edit.op("Mul", {tuples, edit.ints(strides)}), {2}, false);
  rows =
      edit.op("Add", {rows, edit.constant(Tensor::from_ints(DType::int64, {batches, 1}, starts))});
  return reshape(edit, rows, {-1});
}

// Exporters look a mask up at each of its own places.
bool takes_all_in_order(Match& m, const Value* rows, int64_t count) {
  const Tensor* known = m.constant(rows);
  if (!known || known->size() != count) return false;
  int64_t next = 0;
  return std::ranges::all_of(known->ints(), [&](int64_t row) { return row == next++; });
}

}  // namespace

Outcome fit_gather(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0, 1}, 2));
  const Value* data = node.input(0);
  Ints sizes, result;
  GRAFT_TRY(read_sizes(m, data, sizes));
  GRAFT_TRY(read_sizes(m, node.output(), result));
  const size_t axis = m.analysis().of(node).axis(0).value_or(0);
  if (takes_all_in_order(m, node.input(1), sizes[axis]))
    return replace_outputs(m, edit, {reshape(edit, data, result)});

  const Value* rows = reshape(edit, node.input(1), {-1});
  const Ints simple = {count_in(sizes, 0, axis), sizes[axis], count_in(sizes, axis + 1)};
  const Tensor* table = m.constant(data);
  if (table && table->dtype() == DType::uint8 && axis == 0 && simple[2] % kBytesInWord == 0) {
    const Value* bytes = gather_by_words(edit, table->reshaped({simple[1], simple[2]}), rows);
    return replace_if_provider_makes(m, edit,
                                     cast(edit, reshape(edit, bytes, result), DType::uint8));
  }
  const Value* picked =
      edit.op("Gather", {reshape(edit, data, simple), rows}, {{"axis", int64_t{1}}});
  if (!provider_makes(m, picked) && sizes.size() < 5 && result.size() < 5)
    return fit_by_way_of_int32(m, edit);
  return replace_outputs(m, edit, {reshape(edit, picked, result)});
}

Outcome fit_gather_nd(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0, 1}, 2));
  Ints sizes, tuples, result;
  GRAFT_TRY(read_sizes(m, node.input(0), sizes));
  GRAFT_TRY(read_sizes(m, node.input(1), tuples));
  GRAFT_TRY(read_sizes(m, node.output(), result));
  const int64_t first = node.int_or("batch_dims", 0);
  const int64_t last = first + (tuples.empty() ? 0 : tuples.back());
  if (first < 0 || last <= first || last > std::ssize(sizes) || first >= std::ssize(tuples) ||
      !std::equal(sizes.begin(), sizes.begin() + first, tuples.begin()))
    return m.decline("malformed", "{} cannot index {}", m.describe(node.input(1)),
                     m.describe(node.input(0)));
  const int64_t count = count_in(sizes, 0, static_cast<size_t>(last));
  const Value* rows =
      rows_of_tuples(edit, node.input(1), count_in(sizes, 0, static_cast<size_t>(first)),
                     {sizes.begin() + first, sizes.begin() + last});
  const Value* picked = node.input(0);
  if (!takes_all_in_order(m, rows, count))
    picked = edit.op("Gather", {reshape(edit, picked, {count, -1}), rows});
  return replace_outputs(m, edit, {reshape(edit, picked, result)});
}

Outcome fit_concat(Match& m, Edit& edit) {
  const Node& node = m.root();
  const Value* whole = joined(edit, node.inputs(), node.int_or("axis", 0));
  if (whole->producer() && whole->producer()->inputs() == node.inputs())
    return fit_by_way_of_int32(m, edit);
  return replace_outputs(m, edit, {whole});
}

Outcome fit_pad(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0, 1}, 3));
  const Value* x = node.input(0);
  Ints sizes;
  GRAFT_TRY(read_sizes(m, x, sizes));
  const std::optional<Ints> pads = m.analysis().of(node).ints(1);
  if (node.string_or("mode", "constant") != "constant" || !pads ||
      pads->size() != 2 * sizes.size() ||
      std::ranges::any_of(*pads, [](int64_t pad) { return pad < 0; }))
    return m.decline("unproven", "{} must add a fixed number of copies of one element", node);
  const Value* fill = node.input(2) ? node.input(2) : edit.scalar(m.dtype(x), 0);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Inputs parts = {x};
    for (const bool after : {false, true}) {
      Ints slab = sizes;
      slab[axis] = (*pads)[axis + (after ? sizes.size() : 0)];
      if (slab[axis] > 0)
        parts.insert(after ? parts.end() : parts.begin(),
                     edit.op("Expand", {fill, edit.ints(slab)}));
    }
    sizes[axis] += (*pads)[axis] + (*pads)[axis + sizes.size()];
    x = concat(edit, parts, static_cast<int64_t>(axis));
  }
  return replace_outputs(m, edit, {x});
}

Outcome fit_trilu(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0}, 2));
  const Value* x = node.input(0);
  Ints sizes;
  GRAFT_TRY(m.prove_shape(x, "[..., _, _]"));
  GRAFT_TRY(read_sizes(m, x, sizes));
  const Value* edge = unsqueeze(edit, count_up(edit, size_of(edit, x, -2)), {1});
  if (node.input(1)) edge = edit.op("Add", {edge, node.input(1)});
  const Value* is_kept = edit.op(node.int_or("upper", 1) != 0 ? "GreaterOrEqual" : "LessOrEqual",
                                 {count_up(edit, size_of(edit, x, -1)), edge});
  return replace_if_provider_makes(
      m, edit,
      m.dtype(x) == DType::boolean ? edit.op("And", {is_kept, x})
                                   : edit.op("Where", {is_kept, x, edit.scalar(m.dtype(x), 0)}));
}

}  // namespace graft::lowering
