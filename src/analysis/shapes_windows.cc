// Shapes of the operators that slide a window over a picture, pad it or resize it. ONNX's own
// inference gives the numbers, and these rules add what is known of sizes that are symbols.
#include "analysis/shapes.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "ops/schema.h"

namespace graft {
namespace {

using Types = std::vector<Type>;

int64_t entry_or(const Node& node, std::string_view attribute, size_t index, int64_t fallback) {
  const auto* list = node.find<Ints>(attribute);
  return list && index < list->size() ? (*list)[index] : fallback;
}

// floor((size + offset) / stride) + 1. As a symbol of its own it is known not to be negative, and
// still equals what another window makes of the same size, as on the two paths of a residual block.
Dim window_count(const Dim& size, const Dim& offset, int64_t stride) {
  if (offset == -1 && stride == 1) return size;
  return Polynomial::make({Symbol::Kind::fresh, text("windows {}", stride), {size, offset}});
}

void count_windows(const NodeFacts& view, Shape& result) {
  const Node& node = view.node;
  const Shape* in = view.shape(0);
  const Shape* weights = view.shape(1);
  if (!in || in->size() != result.size() || node.int_or("ceil_mode", 0) != 0) return;
  const std::string_view auto_pad = node.string_or("auto_pad", "NOTSET");
  if (auto_pad != "NOTSET" && node.attribute("pads")) return;
  for (size_t axis = 2; axis < result.size(); ++axis) {
    const size_t i = axis - 2;
    const int64_t stored =
        weights && weights->size() == result.size() ? (*weights)[axis].value().value_or(0) : 0;
    const int64_t kernel = entry_or(node, "kernel_shape", i, stored);
    if (result[axis].value() || kernel <= 0) continue;
    const Dim reach = Dim(entry_or(node, "dilations", i, 1)) * (kernel - 1) + 1;
    // Runtimes differ on the padding that keeps the size under a dilated window.
    if (auto_pad.starts_with("SAME") && reach != kernel) continue;
    const Dim pads =
        Dim(entry_or(node, "pads", i, 0)) + entry_or(node, "pads", i + result.size() - 2, 0);
    result[axis] = window_count((*in)[axis], auto_pad.starts_with("SAME") ? -1 : pads - reach,
                                entry_or(node, "strides", i, 1));
  }
}

void pool(const NodeFacts& view, Types& out) {
  infer_with_onnx(view, out);
  if (out[0].shape) count_windows(view, *out[0].shape);
}

// The weights give the rank and the channels, even where nothing is known of the input.
void convolution(const NodeFacts& view, Types& out) {
  infer_with_onnx(view, out);
  const bool is_transposed = view.node.is("ConvTranspose");
  if (const Shape* weights = view.shape(1); !out[0].shape && weights && weights->size() > 2)
    out[0].shape.emplace(weights->size(), Dim::blank())[1] =
        is_transposed ? (*weights)[1] * view.node.int_or("group", 1) : (*weights)[0];
  if (out[0].shape && !is_transposed) count_windows(view, *out[0].shape);
}

void pad(const NodeFacts& view, Types& out) {
  infer_with_onnx(view, out);
  const Shape* in = view.shape(0);
  const auto pads = view.list(1, "pads");
  if (!in || !pads || pads->size() != 2 * in->size() || view.node.input(3)) return;
  Shape& result = out[0].shape.emplace();
  for (size_t axis = 0; axis < in->size(); ++axis)
    result.push_back((*in)[axis] + (*pads)[axis] + (*pads)[axis + in->size()]);
}

void resize(const NodeFacts& view, Types& out) {
  infer_with_onnx(view, out);
  if (const auto sizes = view.list(3);
      sizes && !sizes->empty() && !view.node.attribute("axes") &&
      view.node.string_or("keep_aspect_ratio_policy", "stretch") == "stretch")
    out[0].shape = sizes;
}

}  // namespace

const ShapeRules& window_shape_rules() {
  static const ShapeRules rules = {
      {"AveragePool", pool}, {"Conv", convolution}, {"ConvTranspose", convolution},
      {"MaxPool", pool},     {"Pad", pad},          {"Resize", resize}};
  return rules;
}

}  // namespace graft
