// The rules that take a node into the next opset, or from any earlier one into opset 7. ONNX's
// converter gets the steps that it does right. It lines a bias up with the wrong axis, gives float
// constants to nodes of any type, rounds the wrong way when it shrinks an image, and overlooks what
// became of masks and of Scan.
#include <algorithm>

#include "graft/io.h"
#include "surgeons/lowering/opset_respelling.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

auto list_becomes_input(const char* attribute) {
  return [=](Respelling& r) {
    if (const auto list = r.take<Ints>(attribute)) r.set_input(1, r.edit.ints(*list));
    return Outcome::ok();
  };
}

auto is_renamed_to(const char* op) {
  return [=](Respelling& r) {
    r.become(op);
    return Outcome::ok();
  };
}

auto is_without(const char* attribute) {
  return [=](Respelling& r) {
    r.drop(attribute);
    return Outcome::ok();
  };
}

// `axis` said where the second operand's axes begin among those of the first. The result is a
// spliced graph, as the engine would compare any other with its misreading of the old node.
Outcome operands_line_up_at_end(Respelling& r) {
  const std::optional<int64_t> axis = r.find<int64_t>("axis");
  Ints added;
  if (axis && r.find<int64_t>("broadcast").value_or(0) != 0) {
    int64_t rank = 0, own_rank = 0;
    GRAFT_TRY(r.read_rank(0, rank));
    GRAFT_TRY(r.read_rank(1, own_rank));
    const auto first = normalize_axis(*axis, static_cast<size_t>(rank));
    if (!first) return r.m.decline("malformed", "{} has no axis {}", r.input(0), *axis);
    for (int64_t next = own_rank; next < rank - static_cast<int64_t>(*first); ++next)
      added.push_back(next);
  }
  const std::string head = R"(<ir_version: 4, opset_import: ["" : 7]> g (a, b) => (y))";
  Substitute lined_up{parse_model_text(head + " { y = " + r.node.op_type + "(a, b) }")};
  lined_up.graph = &lined_up.model->graph();
  lined_up.arguments = {r.input(0), build::unsqueeze(r.edit, r.input(1), added)};
  return r.replace_by_graph(lined_up);
}

Outcome cast_takes_number(Respelling& r) {
  const std::string name = r.find<std::string>("to").value_or("");
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) return r.m.decline("malformed", "there is no type {}", quote(name));
  r.set("to", static_cast<int64_t>(*dtype));
  return Outcome::ok();
}

Outcome number_becomes_input(Respelling& r, const char* attribute, size_t slot) {
  const std::optional<float> number = r.take<float>(attribute);
  if (!number) return Outcome::ok();
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(0, dtype));
  r.set_input(slot, r.edit.scalar(dtype, *number));
  return Outcome::ok();
}

Outcome clip_takes_inputs(Respelling& r) {
  GRAFT_TRY(number_becomes_input(r, "min", 1));
  return number_becomes_input(r, "max", 2);
}

Outcome pad_takes_inputs(Respelling& r) {
  if (r.find<float>("value") == 0) r.drop("value");
  GRAFT_TRY(list_becomes_input("pads")(r));
  return number_becomes_input(r, "value", 2);
}

// Before opset 11, the nearest element is found by rounding down along an axis that grows, and up
// along one that shrinks.
Outcome resize_takes_modes(Respelling& r) {
  Edit& edit = r.edit;
  const Value* scales = r.input(1);
  r.set("coordinate_transformation_mode", std::string("asymmetric"));
  r.set_input(1, edit.constant(Tensor::zeros(DType::float32, {0})));
  r.set_input(2, scales);
  if (r.find<std::string>("mode").value_or("nearest") != "nearest") return Outcome::ok();

  const Tensor* known = r.m.constant(scales);
  const bool may_grow =
      !known || std::ranges::any_of(known->reals(), [](double s) { return s > 1; });
  const bool may_shrink =
      !known || std::ranges::any_of(known->reals(), [](double s) { return s < 1; });
  if (may_grow && may_shrink) {
    const Value* one = edit.scalar(DType::float32, 1);
    r.set("nearest_mode", std::string("ceil"));
    r.set_input(2, fold(edit, "Min", {scales, one}));
    r.set_input(0, r.staged());
    r.set_input(2, fold(edit, "Max", {scales, one}));
  }
  r.set("nearest_mode", std::string(may_grow ? "floor" : "ceil"));
  return Outcome::ok();
}

Outcome resize_omits_empty_inputs(Respelling& r) {
  if (r.find<std::string>("coordinate_transformation_mode") == "tf_half_pixel_for_nn")
    return r.lacks("the mode tf_half_pixel_for_nn");
  if (static_size(r.edit, r.input(1), 0) == 0) r.set_input(1, nullptr);
  if (r.input(3) && static_size(r.edit, r.input(2), 0) == 0) r.set_input(2, nullptr);
  return Outcome::ok();
}

// Before opset 13 these work on all axes from `axis` on, as one.
Outcome softmax_takes_one_axis(Respelling& r) {
  const int64_t axis = r.find<int64_t>("axis").value_or(1);
  const Value* x = r.input(0);
  const Shape* shape = r.m.shape(x);
  const auto first = shape ? normalize_axis(axis, shape->size()) : std::nullopt;
  const auto is_one = [](const Dim& size) { return size.value() == 1; };
  if (axis == -1 || (first && std::all_of(shape->begin() + static_cast<ptrdiff_t>(*first) + 1,
                                          shape->end(), is_one))) {
    r.set("axis", axis);
    return Outcome::ok();
  }
  r.set_input(0, r.edit.op("Flatten", {x}, {{"axis", axis}}));
  r.set("axis", int64_t{-1});
  return r.replace_by({r.edit.op("Reshape", {r.staged(), r.edit.op("Shape", {x})})});
}

// Further outputs were what asked for training.
Outcome batch_norm_takes_mode(Respelling& r) {
  for (size_t slot = 1; slot < r.node.output_count(); ++slot)
    if (r.node.output(slot)) return r.lacks("the statistics of its training mode");
  return r.keep_outputs(1);
}

Outcome split_counts_outputs(Respelling& r) {
  if (!r.input(1)) r.set("num_outputs", static_cast<int64_t>(r.node.output_count()));
  return Outcome::ok();
}

Outcome group_norm_scales_channels(Respelling& r) {
  Edit& edit = r.edit;
  const Value* groups = edit.ints({r.find<int64_t>("num_groups").value_or(1)});
  const Value* channels = fold(edit, "Div", {build::size_of(edit, r.input(0), 1), groups});
  for (const size_t slot : {size_t{1}, size_t{2}}) {
    const Value* column = fold(edit, "Unsqueeze", {r.input(slot), edit.ints({1})});
    const Value* repeated = fold(edit, "Expand", {column, channels});
    r.set_input(slot, fold(edit, "Reshape", {repeated, edit.ints({-1})}));
  }
  if (r.dtype(0) == DType::float64) r.set("stash_type", static_cast<int64_t>(DType::float64));
  return Outcome::ok();
}

}  // namespace

const std::vector<OpsetRule>& upward_rules() {
  static const std::vector<OpsetRule> rules = {
      {{"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"},
       7,
       operands_line_up_at_end},
      {{"Cast"}, 7, cast_takes_number},
      {{"GRU", "LSTM", "RNN"}, 7, is_without("output_sequence")},
      {{"Gemm"}, 7, is_without("broadcast")},
      {{"Scan"}, 9, refuse_batched_scan},
      {{"Upsample"}, 9, by_onnx},
      {{"Dropout"}, 10, drop_mask_of_dropout},
      {{"Slice", "TopK"}, 10, by_onnx},
      {{"Upsample"}, 10, is_renamed_to("Resize")},
      {{"Clip"}, 11, clip_takes_inputs},
      {{"OneHot"}, 11, assume_no_negative_class},
      {{"Pad"}, 11, pad_takes_inputs},
      {{"Resize"}, 11, resize_takes_modes},
      {{"Scatter"}, 11, is_renamed_to("ScatterElements")},
      {{"Dropout"}, 12, by_onnx},
      {{"Hardmax", "LogSoftmax", "Softmax"}, 13, softmax_takes_one_axis},
      {{"ReduceSum", "Squeeze", "Unsqueeze"}, 13, list_becomes_input("axes")},
      {{"Resize"}, 13, resize_omits_empty_inputs},
      {{"Split"}, 13, list_becomes_input("split")},
      {{"BatchNormalization"}, 14, batch_norm_takes_mode},
      {{"RoiAlign"}, 16, by_onnx},
      {kLaterReductions, 18, list_becomes_input("axes")},
      {{"Split"}, 18, split_counts_outputs},
      {{"DFT", "GridSample"}, 20, by_onnx},
      {{"GroupNormalization"}, 21, group_norm_scales_channels},
      {{"Attention"}, 24, fit_mask_to_keys},
      {{"HammingWindow", "MeanVarianceNormalization"}, 29, by_onnx},
  };
  return rules;
}

}  // namespace graft::lowering
