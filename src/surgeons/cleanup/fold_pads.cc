#include <algorithm>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "surgeons/cleanup/common.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

constexpr size_t kAxesBeforeSpace = 2;

bool is_never_negative(Analysis& analysis, const Value* value) {
  while (const Node* turned = cleanup::ordinary_producer(value, "Transpose"))
    value = turned->input(0);
  if (const Node* clip = cleanup::ordinary_producer(value, "Clip")) {
    const auto bound = [&](size_t slot, std::string_view name, float absent) {
      return clip->input(slot) ? analysis.scalar(clip->input(slot)) : clip->float_or(name, absent);
    };
    return bound(1, "min", -1) >= 0 && bound(2, "max", 1) >= 0;
  }
  return std::ranges::any_of(std::initializer_list<OpId>{"Abs", "Relu", "Sigmoid"},
                             [&](OpId op) { return cleanup::ordinary_producer(value, op); });
}

// A MaxPool ignores its own padding, and the others take theirs as zeros.
Outcome prove_fill(Match& m, const Node& pad) {
  if (pad.string_or("mode", "constant") != "constant")
    return m.decline("wrong-fill", "{} does not fill with a constant", pad);
  const std::optional<double> fill =
      pad.input(2) ? m.scalar(pad.input(2)) : pad.float_or("value", 0);
  if (!fill) return m.decline("not-constant", "{} is not one known number", pad.input(2));
  if (!m.root().is("MaxPool"))
    return *fill == 0 ? Outcome::ok() : m.decline("wrong-fill", "{} fills with {}", pad, *fill);
  const DType dtype = m.dtype(pad.input(0));
  if ((is_float(dtype) && *fill <= -largest_finite(dtype)) ||
      (*fill <= 0 && (dtype == DType::uint8 || is_never_negative(m.analysis(), pad.input(0)))))
    return Outcome::ok();
  return m.decline("wrong-fill", "{} fills with {}, which may be the largest in a window", pad,
                   *fill);
}

Outcome read_spatial_amounts(Match& m, const Node& pad, Ints& amounts) {
  const std::optional<Ints> all = cleanup::pad_amounts(m.analysis().of(pad));
  if (!all) return m.decline("not-constant", "the amounts of {} are not known", pad);
  const size_t rank = all->size() / 2;
  const Shape* shape = m.shape(pad.input(0));
  if (shape && product(*shape) == 0)
    return m.decline("not-spatial", "{} is empty", m.describe(pad.input(0)));
  for (size_t i = 0; i < all->size(); ++i) {
    const bool is_spatial = i % rank >= kAxesBeforeSpace;
    if ((*all)[i] < 0 || (*all)[i] > (is_spatial ? INT32_MAX : 0))
      return m.decline("not-spatial", "{} crops, or pads the batch or the channels", pad);
    if (is_spatial) amounts.push_back((*all)[i]);
  }
  return Outcome::ok();
}

// A pool tells its own padding from data in ways that a Conv does not.
Outcome prove_pool_counts_alike(Match& m, const Ints& own, const Ints& total) {
  const Node& pool = m.root();
  const auto all_are = [](const Ints* list, int64_t number) {
    return !list || std::ranges::count(*list, number) == std::ssize(*list);
  };
  if (pool.int_or("ceil_mode", 0) != 0)
    return m.decline("counting", "with ceil_mode, it drops windows that start in its own padding");
  if (!all_are(pool.find<Ints>("dilations"), 1))
    return m.decline("counting", "a dilated window may hold nothing but padding");
  if (pool.output_is_used(1)) return m.decline("counting", "its indices count the padding");
  if (pool.is("AveragePool") && pool.int_or("count_include_pad", 0) == 0 && !all_are(&own, 0))
    return m.decline("counting", "its average counts the one padding and not the other");
  const Ints* kernel = pool.find<Ints>("kernel_shape");
  for (size_t i = 0; i < total.size(); ++i)
    if (!kernel || 2 * kernel->size() != total.size() || total[i] >= (*kernel)[i % kernel->size()])
      return m.decline("counting", "a window would hold nothing but padding");
  return Outcome::ok();
}

Outcome absorb_pad(Match& m, Edit& edit, const Node& pad) {
  const Node& node = m.root();
  GRAFT_TRY(prove_fill(m, pad));
  Ints total;
  GRAFT_TRY(read_spatial_amounts(m, pad, total));
  const std::string_view automatic = node.string_or("auto_pad", "NOTSET");
  const Ints own = node.find<Ints>("pads") ? *node.find<Ints>("pads") : Ints(total.size(), 0);
  const auto is_sound = [&](int64_t n) {
    return n >= 0 && n <= (automatic == "VALID" ? 0 : INT32_MAX);
  };
  if ((automatic != "NOTSET" && automatic != "VALID") || own.size() != total.size() ||
      !std::ranges::all_of(own, is_sound))
    return m.decline("counting", "its own padding is not a fixed amount for each axis");
  std::ranges::transform(total, own, total.begin(), std::plus<>());
  if (!node.is("Conv")) GRAFT_TRY(prove_pool_counts_alike(m, own, total));

  Attributes changes = {{"auto_pad", {}}, {"pads", total}};
  if (node.is("AveragePool")) changes.push_back({"count_include_pad", int64_t{1}});
  Inputs inputs = node.inputs();
  inputs[0] = pad.input(0);
  return edit.replace(node.output(), edit.copy_of(node, inputs, changes).output());
}

void fold_pad_into(Rewriter& rewriter, const Node& node) {
  const Node* pad = cleanup::ordinary_producer(node.input(0), "Pad");
  if (!pad || !cleanup::is_ordinary(node) || !node.output_is_used(0) ||
      cleanup::reads_dequantized(*pad))
    return;
  std::ignore =
      rewriter.rewrite(node, [&](Match& m, Edit& edit) { return absorb_pad(m, edit, *pad); });
}

}  // namespace

Surgeon fold_pads() {
  return {
      .name = "FoldPads",
      .summary = "Folds a Pad into the padding of the Conv or pool that reads it.",
      .declines = {"counting", "not-constant", "not-spatial", "wrong-fill"},
      .run = Surgeon::visiting({{{"AveragePool", "Conv", "LpPool", "MaxPool"}, fold_pad_into}})};
}

}  // namespace graft::surgeons
