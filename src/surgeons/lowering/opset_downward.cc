// The rules that take a node into the opset before. ONNX's converter has few of these steps, and
// gives Softmax another meaning in one of them.
#include <algorithm>
#include <numeric>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/opset_respelling.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

// Parameters.

Outcome input_becomes_list(Respelling& r, size_t slot, const char* attribute) {
  if (!r.input(slot)) return Outcome::ok();
  Ints list;
  GRAFT_TRY(r.read_list(slot, list));
  r.set_input(slot, nullptr);
  r.set(attribute, list);
  return Outcome::ok();
}

// False unless it is a constant that a float holds.
bool input_becomes_number(Respelling& r, size_t slot, const char* attribute) {
  if (!r.input(slot)) return true;
  const std::optional<double> number = r.m.scalar(r.input(slot));
  if (!number || static_cast<float>(*number) != *number) return false;
  r.set_input(slot, nullptr);
  r.set(attribute, static_cast<float>(*number));
  return true;
}

auto has_no(const char* attribute, const std::vector<std::string>& words) {
  return [=](Respelling& r) {
    const std::string word = r.find<std::string>(attribute).value_or("");
    return std::ranges::count(words, word) == 0 ? Outcome::ok()
                                                : r.lacks(text("{} = {}", attribute, quote(word)));
  };
}

Outcome count_from_start(Respelling& r, Ints& axes, int64_t added = 0) {
  if (std::ranges::none_of(axes, [](int64_t axis) { return axis < 0; })) return Outcome::ok();
  // The inputs of a Concat all have one rank.
  size_t slot = 0;
  while (r.node.is("Concat") && !r.m.shape(r.input(slot)) && r.input(slot + 1)) ++slot;
  int64_t rank = 0;
  GRAFT_TRY(r.read_rank(slot, rank));
  for (int64_t& axis : axes) axis += axis < 0 ? rank + added : 0;
  return Outcome::ok();
}

Outcome axes_count_from_start(Respelling& r) {
  if (std::optional<Ints> axes = r.find<Ints>("axes")) {
    GRAFT_TRY(count_from_start(r, *axes, r.node.is("Unsqueeze") ? std::ssize(*axes) : 0));
    r.set("axes", *axes);
  }
  const std::optional<int64_t> given = r.find<int64_t>("axis");
  const bool takes_minus_one = r.node.is("OneHot") || r.node.is("TopK");
  if (!given || (takes_minus_one && given == -1)) return Outcome::ok();
  Ints axis = {*given};
  GRAFT_TRY(count_from_start(r, axis, r.node.is("OneHot") ? 1 : 0));
  r.set("axis", axis[0]);
  return Outcome::ok();
}

// The input holds `runs` runs of one number for each of `axes`. Other axes get theirs from `fill`.
Outcome spread_over_all_axes(Respelling& r, size_t slot, const Ints& axes, int64_t rank,
                             int64_t runs, const Value* fill) {
  if (!r.input(slot) || static_size(r.edit, r.input(slot), 0) == 0) return Outcome::ok();
  Ints places(static_cast<size_t>(runs * rank));
  std::iota(places.begin(), places.end(), 0);
  int64_t next = runs * rank;
  for (int64_t run = 0; run < runs; ++run) {
    for (const int64_t axis : axes) {
      const auto counted = normalize_axis(axis, static_cast<size_t>(rank));
      if (!counted) return r.m.decline("malformed", "{} has no axis {}", r.input(0), axis);
      places[static_cast<size_t>(run * rank) + *counted] = next++;
    }
  }
  const Value* both = join_sizes(r.edit, {fill, r.input(slot)});
  r.set_input(slot, fold(r.edit, "Gather", {both, r.edit.ints(places)}));
  return Outcome::ok();
}

// Arithmetic.

Outcome constant_is_plain(Respelling& r) {
  const Tensor* known = r.m.constant(r.node.output());
  const bool is_stored = r.node.attribute("value") != nullptr;
  if (!known || (is_stored && (r.m.opset() >= 9 || is_float(known->dtype())))) return Outcome::ok();
  return r.replace_by({r.edit.constant(*known)});
}

Outcome constant_of_shape_expands(Respelling& r) {
  const Tensor fill = r.find<Tensor>("value").value_or(Tensor::zeros(DType::float32, {1}));
  if (fill.size() != 1) return r.m.decline("malformed", "its value is not one number");
  return r.replace_by({r.edit.op("Expand", {r.edit.constant(fill.reshaped({})), r.input(0)})});
}

Outcome operands_are_alike(Respelling& r) {
  const Inputs operands = r.node.inputs();
  const auto is_like_first = [&](const Value* operand) {
    const Shape *first = r.m.shape(operands[0]), *own = r.m.shape(operand);
    return operand == operands[0] || (first && own && equal(*first, *own) == Truth::yes);
  };
  if (std::ranges::all_of(operands, is_like_first)) return Outcome::ok();
  if (!r.node.is("Sum")) return r.lacks("that its inputs may have to be broadcast");
  const Value* sum = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) sum = r.edit.op("Add", {sum, operands[i]});
  return r.replace_by({sum});
}

// `op` is Min or Max, which take integers from opset 12 on.
const Value* extreme_of(Edit& edit, std::string_view op, const Value* a, const Value* b) {
  if (edit.opset() >= 12 || !is_integer(type_of(edit.analysis(), a).dtype))
    return edit.op(op, {a, b});
  return edit.op("Where", {edit.op(op == "Min" ? "Less" : "Greater", {a, b}), a, b});
}

Outcome extreme_is_of_floats(Respelling& r) {
  if (!is_integer(r.dtype(0))) return Outcome::ok();
  const Value* result = r.input(0);
  for (size_t slot = 1; r.input(slot); ++slot)
    result = extreme_of(r.edit, r.node.op_type, result, r.input(slot));
  return r.replace_by({result});
}

Outcome clip_by_extremes(Respelling& r) {
  const Value* x = r.node.input(0);
  if (const Value* low = r.node.input(1)) x = extreme_of(r.edit, "Max", x, low);
  if (const Value* high = r.node.input(2)) x = extreme_of(r.edit, "Min", x, high);
  return r.replace_by({x});
}

Outcome clip_is_of_floats(Respelling& r) {
  return is_integer(r.dtype(0)) ? clip_by_extremes(r) : Outcome::ok();
}

Outcome clip_takes_numbers(Respelling& r) {
  // A bound that is left out is the end of float32's range.
  const bool fits = r.dtype(0) != DType::float64 && input_becomes_number(r, 1, "min") &&
                    input_becomes_number(r, 2, "max");
  return fits ? Outcome::ok() : clip_by_extremes(r);
}

Outcome relu_is_of_floats(Respelling& r) {
  if (!is_integer(r.dtype(0))) return Outcome::ok();
  return r.replace_by({extreme_of(r.edit, "Max", r.input(0), r.edit.scalar(r.dtype(0), 0))});
}

Outcome power_has_one_type(Respelling& r) {
  const DType base = r.dtype(0), exponent = r.dtype(1);
  if (!is_float(base) || exponent == base || exponent == DType::undefined) return Outcome::ok();
  const DType wide = base == DType::float64 ? base : DType::float32;
  r.set_input(0, build::cast(r.edit, r.input(0), wide));
  if (exponent != wide)
    r.set_input(1, fold(r.edit, "Cast", {r.input(1)}, {{"to", static_cast<int64_t>(wide)}}));
  return r.replace_by({build::cast(r.edit, r.staged(), base)});
}

Outcome remainder_is_of_integers(Respelling& r) {
  if (r.find<int64_t>("fmod").value_or(0) != 0) return Outcome::ok();
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(0, dtype));
  return is_integer(dtype) ? Outcome::ok() : r.lacks("fmod = 0 for floats");
}

Outcome cast_like_names_type(Respelling& r) {
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(1, dtype));
  if (dtype == r.dtype(0)) return r.replace_by({r.input(0)});
  r.become("Cast");
  r.set_input(1, nullptr);
  r.set("to", static_cast<int64_t>(dtype));
  return Outcome::ok();
}

Outcome gelu_is_spelled_out(Respelling& r) {
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(0, dtype));
  const bool by_tanh = r.find<std::string>("approximate") == "tanh";
  return r.replace_by({standard_gelu(r.edit, r.input(0), dtype, by_tanh)});
}

Outcome gemm_has_bias(Respelling& r) {
  if (r.input(2)) return Outcome::ok();
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(r.dtype(0) == DType::undefined ? 1 : 0, dtype));
  r.set_input(2, r.edit.constant(Tensor::zeros(dtype, {1})));
  return Outcome::ok();
}

auto has_rank(int64_t wanted) {
  return [=](Respelling& r) {
    int64_t rank = 0;
    GRAFT_TRY(r.read_rank(0, rank));
    return rank == wanted ? Outcome::ok() : r.lacks(text("this for an input of rank {}", rank));
  };
}

// Before opset 13 these work on all axes from `axis` on, as one.
Outcome softmax_is_on_last_axis(Respelling& r) {
  const int64_t axis = r.find<int64_t>("axis").value_or(-1);
  if (axis == -1 || is_last_axis(r.m.analysis(), axis, r.input(0))) {
    r.set("axis", axis);
    return Outcome::ok();
  }
  int64_t rank = 0;
  GRAFT_TRY(r.read_rank(0, rank));
  const auto counted = normalize_axis(axis, static_cast<size_t>(rank));
  if (!counted) return r.m.decline("malformed", "{} has no axis {}", r.input(0), axis);
  Ints swap(static_cast<size_t>(rank));
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[*counted], swap.back());
  r.set_input(0, build::transpose(r.edit, r.input(0), swap));
  r.set("axis", rank - 1);
  return r.replace_by({build::transpose(r.edit, r.staged(), swap)});
}

// What a reduction over no axis leaves of each element.
const Value* reduced_over_nothing(Edit& edit, const Node& node) {
  const Value* x = node.input(0);
  if (node.is("ReduceL1") || node.is("ReduceL2")) return edit.op("Abs", {x});
  if (node.is("ReduceSumSquare")) return edit.op("Mul", {x, x});
  return node.is("ReduceLogSum") ? edit.op("Log", {x}) : x;
}

Outcome reduction_takes_list(Respelling& r) {
  Ints axes;
  GRAFT_TRY(r.read_list(1, axes));
  r.set_input(1, nullptr);
  const bool is_idle = r.take<int64_t>("noop_with_empty_axes").value_or(0) != 0;
  if (!axes.empty()) r.set("axes", axes);
  return axes.empty() && is_idle ? r.replace_by({reduced_over_nothing(r.edit, r.node)})
                                 : Outcome::ok();
}

Outcome reduction_is_of_numbers(Respelling& r) {
  if (r.dtype(0) != DType::boolean) return Outcome::ok();
  r.set_input(0, build::cast(r.edit, r.input(0), DType::int32));
  // An axis without elements gives the lowest or the highest integer.
  return r.replace_by({r.edit.op("Greater", {r.staged(), r.edit.scalar(DType::int32, 0)})});
}

Outcome dropout_is_for_inference(Respelling& r) {
  if (r.input(2) && r.m.scalar(r.input(2)) != 0) return r.lacks("its training mode");
  // The older kernels of ONNX Runtime give a mask of zeros.
  if (r.node.output_is_used(1))
    return r.replace_by({r.input(0), r.edit.op("Expand", {r.edit.scalar(DType::boolean, 1),
                                                          r.edit.op("Shape", {r.input(0)})})});
  r.drop("seed");
  r.set_input(2, nullptr);
  if (!input_becomes_number(r, 1, "ratio")) r.set_input(1, nullptr);
  return Outcome::ok();
}

// Moving elements.

Outcome shape_is_whole(Respelling& r) {
  const int64_t start = r.take<int64_t>("start").value_or(0);
  const std::optional<int64_t> end = r.take<int64_t>("end");
  if (start == 0 && !end) return Outcome::ok();
  const Value* shape = r.edit.op("Shape", {r.input(0)});
  return r.replace_by({build::slice(r.edit, shape, 0, start, end.value_or(INT64_MAX))});
}

// Without `allowzero`, a size of 0 stands for the input's size on that axis.
Outcome reshape_copies_zeros(Respelling& r) {
  if (r.take<int64_t>("allowzero").value_or(0) == 0) return Outcome::ok();
  const std::vector<Dim>* sizes = contents_of(r.m.analysis(), r.input(1));
  const Shape* shape = r.m.shape(r.input(0));
  // Beside a -1, no size may be 0.
  if (sizes && std::ranges::count(*sizes, Dim(-1)) > 0) return Outcome::ok();
  bool is_proved = sizes != nullptr;
  for (size_t axis = 0; sizes && axis < sizes->size(); ++axis) {
    const Dim& size = (*sizes)[axis];
    if (shape && axis < shape->size() && equal(size, (*shape)[axis]) == Truth::yes) continue;
    if (size.value() == 0) return r.lacks("a size of 0");
    is_proved = is_proved && proved_at_most(1, size);
  }
  if (const auto numbers = shape ? to_ints(*shape) : std::nullopt; numbers && !is_proved) {
    if (std::ranges::count(*numbers, 0) > 0) return r.lacks("a size of 0");
    is_proved = true;
  }
  if (!is_proved)
    r.edit.assume("no-empty-reshape",
                  "no Reshape is asked for a size of 0, which before opset 14 means \"as it was\"");
  return Outcome::ok();
}

Outcome triangle_is_masked(Respelling& r) {
  Edit& edit = r.edit;
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(0, dtype));
  if (dtype == DType::string) return r.lacks("a triangle of strings");
  const Value* x = r.input(0);
  const Value* diagonal = build::unsqueeze(edit, count_up(edit, build::size_of(edit, x, -2)), {1});
  if (r.input(1)) diagonal = edit.op("Add", {diagonal, r.input(1)});
  const Value* hidden = edit.op(r.find<int64_t>("upper").value_or(1) != 0 ? "Less" : "Greater",
                                {count_up(edit, build::size_of(edit, x, -1)), diagonal});
  return r.replace_by({dtype == DType::boolean
                           ? edit.op("And", {x, edit.op("Not", {hidden})})
                           : edit.op("Where", {hidden, edit.scalar(dtype, 0), x})});
}

// From opset 18 on, the last piece may be shorter.
Outcome split_lists_sizes(Respelling& r) {
  const auto count = static_cast<int64_t>(r.node.output_count());
  const int64_t axis = r.find<int64_t>("axis").value_or(0);
  r.drop("num_outputs");
  Edit& edit = r.edit;
  const std::optional<int64_t> size = static_size(edit, r.input(0), axis);
  const bool is_even = size ? *size % std::max<int64_t>(count, 1) == 0
                            : same_size(edit, r.node.output(0), axis,
                                        r.node.output(r.node.output_count() - 1), axis);
  if (r.input(1) || count < 2 || is_even) return Outcome::ok();
  const Value* whole = build::size_of(edit, r.input(0), axis);
  const Value* piece =
      fold(edit, "Div", {fold(edit, "Add", {whole, edit.ints({count - 1})}), edit.ints({count})});
  Inputs sizes(r.node.output_count(), piece);
  sizes.back() = fold(edit, "Sub", {whole, fold(edit, "Mul", {piece, edit.ints({count - 1})})});
  r.set_input(1, join_sizes(edit, sizes));
  return Outcome::ok();
}

Outcome split_takes_list(Respelling& r) {
  if (!r.input(1) || r.m.constant(r.input(1))) return input_becomes_list(r, 1, "split");
  Edit& edit = r.edit;
  const Value* axis = edit.ints({r.find<int64_t>("axis").value_or(0)});
  const Value* start = edit.ints({0});
  Inputs pieces;
  for (int64_t piece = 0; std::cmp_less(piece, r.node.output_count()); ++piece) {
    const Value* length = edit.op("Gather", {r.input(1), edit.ints({piece})});
    const Value* end = piece == 0 ? length : edit.op("Add", {start, length});
    pieces.push_back(edit.op("Slice", {r.input(0), std::exchange(start, end), end, axis}));
  }
  return r.replace_by(pieces);
}

Outcome slice_counts_from_start(Respelling& r) {
  Ints axes;
  GRAFT_TRY(r.read_list(3, axes));
  const Ints given = axes;
  GRAFT_TRY(count_from_start(r, axes));
  if (axes != given)
    r.set_input(3, r.edit.constant(Tensor::from_ints(r.dtype(3), {std::ssize(axes)}, axes)));
  return Outcome::ok();
}

Outcome slice_takes_lists(Respelling& r) {
  Ints steps;
  GRAFT_TRY(r.read_list(4, steps));
  if (std::ranges::count(steps, 1) != std::ssize(steps)) return r.lacks("steps other than 1");
  r.set_input(4, nullptr);
  GRAFT_TRY(input_becomes_list(r, 1, "starts"));
  GRAFT_TRY(input_becomes_list(r, 2, "ends"));
  return input_becomes_list(r, 3, "axes");
}

Outcome top_takes_number(Respelling& r) {
  Ints count;
  GRAFT_TRY(r.read_list(1, count));
  if (count.size() != 1) return r.m.decline("malformed", "its K is not one number");
  r.set_input(1, nullptr);
  r.set("k", count[0]);
  return Outcome::ok();
}

Outcome indices_count_from_start(Respelling& r) {
  GRAFT_TRY(axes_count_from_start(r));
  if (r.node.is("ScatterElements")) r.become("Scatter");
  const Tensor* known = r.m.constant(r.input(1));
  Ints indices = known ? known->ints() : Ints();
  if (known && std::ranges::none_of(indices, [](int64_t index) { return index < 0; }))
    return Outcome::ok();
  const auto size = static_size(r.edit, r.input(0), r.find<int64_t>("axis").value_or(0));
  if (!known || !size) {
    r.remark(Fidelity::exact, "negative-indices",
             "before opset 11, a runtime may refuse a negative index in Gather and Scatter");
    return Outcome::ok();
  }
  for (int64_t& index : indices) index += index < 0 ? *size : 0;
  r.set_input(1, r.edit.constant(Tensor::from_ints(known->dtype(), known->shape(), indices)));
  return Outcome::ok();
}

Outcome one_hot_counts_from_start(Respelling& r) {
  GRAFT_TRY(axes_count_from_start(r));
  return assume_no_negative_class(r);
}

Outcome scan_counts_from_start(Respelling& r) {
  for (const char* name : {"scan_input_axes", "scan_output_axes"})
    for (const int64_t axis : r.find<Ints>(name).value_or(Ints()))
      if (axis < 0) return r.lacks(text("negative {}", name));
  return Outcome::ok();
}

Outcome pad_covers_all_axes(Respelling& r) {
  if (!r.input(3)) return Outcome::ok();
  Ints axes;
  int64_t rank = 0;
  GRAFT_TRY(r.read_list(3, axes));
  GRAFT_TRY(r.read_rank(0, rank));
  r.set_input(3, nullptr);
  const Value* zeros = r.edit.ints(Ints(static_cast<size_t>(2 * rank)));
  if (axes.empty()) return r.replace_by({r.input(0)});
  return spread_over_all_axes(r, 1, axes, rank, 2, zeros);
}

Outcome pad_takes_numbers(Respelling& r) {
  GRAFT_TRY(input_becomes_list(r, 1, "pads"));
  if (input_becomes_number(r, 2, "value")) return Outcome::ok();
  return r.m.decline("not-constant", "in opset 10, {} would have to be a constant", r.input(2));
}

// Images.

Outcome resize_covers_all_axes(Respelling& r) {
  if (!r.input(3)) r.drop("keep_aspect_ratio_policy");
  const std::optional<Ints> axes = r.take<Ints>("axes");
  if (!axes) return Outcome::ok();
  int64_t rank = 0;
  GRAFT_TRY(r.read_rank(0, rank));
  Edit& edit = r.edit;
  std::vector<double> ends(static_cast<size_t>(rank), 1);
  const Value* ones = edit.constant(Tensor::from_reals(DType::float32, {rank}, ends));
  GRAFT_TRY(spread_over_all_axes(r, 2, *axes, rank, 1, ones));
  GRAFT_TRY(spread_over_all_axes(r, 3, *axes, rank, 1, edit.op("Shape", {r.input(0)})));
  if (!r.input(1)) return Outcome::ok();
  DType dtype = {};
  GRAFT_TRY(r.read_dtype(1, dtype));
  ends.insert(ends.begin(), static_cast<size_t>(rank), 0);
  const Value* whole = edit.constant(Tensor::from_reals(dtype, {2 * rank}, ends));
  return spread_over_all_axes(r, 1, *axes, rank, 2, whole);
}

Outcome resize_has_all_inputs(Respelling& r) {
  for (const size_t slot : {size_t{1}, size_t{2}})
    if (!r.input(slot)) r.set_input(slot, r.edit.constant(Tensor::zeros(DType::float32, {0})));
  return Outcome::ok();
}

// Before opset 11, the nearest element is found by rounding down along an axis that grows, and up
// along one that shrinks.
Outcome resize_has_one_mode(Respelling& r) {
  const std::string mode = r.find<std::string>("mode").value_or("nearest");
  const auto coordinates = r.take<std::string>("coordinate_transformation_mode");
  const std::string rounding = r.take<std::string>("nearest_mode").value_or("round_prefer_floor");
  if (mode == "cubic") return r.lacks("cubic resizing");
  if (coordinates != "asymmetric")
    return r.lacks(text("{} coordinates", coordinates.value_or("half_pixel")));
  if (r.input(3) && static_size(r.edit, r.input(3), 0) != 0) return r.lacks("resizing to sizes");
  if (mode == "nearest") {
    GRAFT_TRY(r.m.prove_constant(r.input(2)));
    for (const double scale : r.m.constant(r.input(2))->reals())
      if (scale != 1 && rounding != (scale > 1 ? "floor" : "ceil"))
        return r.lacks(text("nearest_mode = {} at a scale of {}", quote(rounding), scale));
  }
  for (const char* unused : {"cubic_coeff_a", "exclude_outside", "extrapolation_value"})
    r.drop(unused);
  r.set_input(1, r.input(2));
  r.set_input(2, nullptr);
  r.set_input(3, nullptr);
  return Outcome::ok();
}

Outcome resize_only_enlarges(Respelling& r) {
  GRAFT_TRY(r.m.prove_constant(r.input(1)));
  for (const double scale : r.m.constant(r.input(1))->reals())
    if (scale < 1) return r.lacks("a scale below 1");
  r.become("Upsample");
  return Outcome::ok();
}

Outcome upsample_takes_list(Respelling& r) {
  GRAFT_TRY(r.m.prove_constant(r.input(1)));
  const std::vector<double> scales = r.m.constant(r.input(1))->reals();
  r.set("scales", std::vector<float>(scales.begin(), scales.end()));
  r.set_input(1, nullptr);
  return Outcome::ok();
}

// From opset 22 on, `ceil_mode` leaves out a last window that would start in the padding.
Outcome pool_keeps_last_window(Respelling& r) {
  if (r.find<int64_t>("ceil_mode").value_or(0) == 0) return Outcome::ok();
  const Ints kernel = r.find<Ints>("kernel_shape").value_or(Ints());
  const size_t count = kernel.size();
  const Ints strides = r.find<Ints>("strides").value_or(Ints(count, 1));
  const Ints dilations = r.find<Ints>("dilations").value_or(Ints(count, 1));
  const Ints pads = r.find<Ints>("pads").value_or(Ints(2 * count));
  const auto is_usable = [](const Ints& list, size_t length, int64_t least) {
    return list.size() == length && std::ranges::all_of(list, [&](int64_t number) {
             return number >= least && number <= INT32_MAX;
           });
  };
  if (!is_usable(kernel, count, 1) || !is_usable(strides, count, 1) ||
      !is_usable(dilations, count, 1) || !is_usable(pads, 2 * count, 0))
    return r.m.decline("malformed", "its kernel, strides, dilations and pads do not fit together");

  bool leaves_one_out = false, rounds_up = false;
  for (size_t axis = 0; axis < count; ++axis) {
    const int64_t reach = (kernel[axis] - 1) * dilations[axis] + 1, stride = strides[axis];
    const int64_t after = pads[count + axis];
    const auto size = static_size(r.edit, r.input(0), static_cast<int64_t>(axis) + 2);
    if (!size && after + stride > reach)
      return r.m.decline("unproven", "its last window may start in the padding, as {}",
                         r.m.analysis().explain_unknown(r.input(0)));
    const int64_t end = size.value_or(0) + pads[axis], slack = end + after - reach;
    const bool is_left_out = size && (slack + stride - 1) / stride * stride >= end;
    leaves_one_out = leaves_one_out || is_left_out;
    // Rounding down must then give each axis the same number of windows.
    rounds_up = rounds_up || !size || is_left_out == (slack % stride == 0);
  }
  if (leaves_one_out && rounds_up) return r.lacks("which of its last windows are left out");
  if (leaves_one_out) r.drop("ceil_mode");
  return Outcome::ok();
}

Outcome regions_are_not_shifted(Respelling& r) {
  if (r.take<std::string>("coordinate_transformation_mode") == "output_half_pixel")
    return Outcome::ok();
  return r.lacks("half_pixel coordinates");
}

Outcome grid_is_flat(Respelling& r) {
  const std::string mode = r.find<std::string>("mode").value_or("");
  if (mode == "linear" || mode == "cubic") r.set("mode", "bi" + mode);
  return has_rank(4)(r);
}

// Quantisation.

Outcome scale_is_one_number(Respelling& r) {
  int64_t rank = 0;
  GRAFT_TRY(r.read_rank(1, rank));
  if (rank > 0 && static_size(r.edit, r.input(1), 0) != 1)
    return r.lacks("a scale for each channel");
  r.drop("axis");
  for (size_t slot = 1; rank > 0 && r.input(slot); ++slot)
    r.set_input(slot, fold(r.edit, "Reshape", {r.input(slot), r.edit.ints({})}));
  return Outcome::ok();
}

Outcome zero_point_gives_type(Respelling& r) {
  const auto dtype = static_cast<DType>(r.take<int64_t>("output_dtype").value_or(0));
  if (r.input(2) || dtype == DType::undefined || dtype == DType::uint8) return Outcome::ok();
  const Shape* shape = r.m.shape(r.input(1));
  const std::optional<Ints> sizes = shape ? to_ints(*shape) : std::nullopt;
  if (!sizes)
    return r.m.decline("unproven", "its zero point needs the shape of {}, but {}", r.input(1),
                       r.m.analysis().explain_unknown(r.input(1)));
  r.set_input(2, r.edit.constant(Tensor::zeros(dtype, *sizes)));
  return Outcome::ok();
}

Outcome scale_gives_type(Respelling& r) {
  const char* name = r.node.is("QuantizeLinear") ? "precision" : "output_dtype";
  if (r.find<int64_t>(name) == static_cast<int64_t>(r.dtype(1))) r.drop(name);
  return Outcome::ok();
}

}  // namespace

const std::vector<OpsetRule>& downward_rules() {
  static const std::vector<OpsetRule> rules = {
      {{"Gemm"}, 29, has_rank(2)},
      {{"HammingWindow", "MeanVarianceNormalization"}, 29, by_onnx},
      {{"ScatterElements", "ScatterND"}, 29, has_no("reduction", {"mean"})},
      {{"Mod"}, 28, remainder_is_of_integers},
      {{"Attention"}, 24, fit_mask_to_keys},
      {{"DequantizeLinear", "QuantizeLinear"}, 23, scale_gives_type},
      {{"AveragePool", "MaxPool"}, 22, pool_keeps_last_window},
      {{"QuantizeLinear"}, 21, zero_point_gives_type},
      {{"DFT"}, 20, by_onnx},
      {{"Gelu"}, 20, gelu_is_spelled_out},
      {{"GridSample"}, 20, grid_is_flat},
      {{"ReduceMax", "ReduceMin"}, 20, reduction_is_of_numbers},
      {{"Pad"}, 19, has_no("mode", {"wrap"})},
      {{"Resize"}, 19, has_no("coordinate_transformation_mode", {"half_pixel_symmetric"})},
      {{"Pad"}, 18, pad_covers_all_axes},
      {kLaterReductions, 18, reduction_takes_list},
      {{"Resize"}, 18, resize_covers_all_axes},
      {{"ScatterElements", "ScatterND"}, 18, has_no("reduction", {"max", "min"})},
      {{"Split"}, 18, split_lists_sizes},
      {{"RoiAlign"}, 16, regions_are_not_shifted},
      {{"CastLike"}, 15, cast_like_names_type},
      {{"Shape"}, 15, shape_is_whole},
      {{"Relu"}, 14, relu_is_of_floats},
      {{"Reshape"}, 14, reshape_copies_zeros},
      {{"Trilu"}, 14, triangle_is_masked},
      {{"DequantizeLinear", "QuantizeLinear"}, 13, scale_is_one_number},
      {{"Hardmax", "LogSoftmax", "Softmax"}, 13, softmax_is_on_last_axis},
      {{"ReduceSum"}, 13, reduction_takes_list},
      {{"Resize"}, 13, resize_has_all_inputs},
      {{"Split"}, 13, split_takes_list},
      {{"Squeeze", "Unsqueeze"},
       13,
       [](Respelling& r) { return input_becomes_list(r, 1, "axes"); }},
      {{"Clip"}, 12, clip_is_of_floats},
      {{"Constant"}, 12, constant_is_plain},
      {{"Dropout"}, 12, dropout_is_for_inference},
      {{"Max", "Min"}, 12, extreme_is_of_floats},
      {{"Pow"}, 12, power_has_one_type},
      {{"ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Hardmax", "LogSoftmax", "ReduceSum",
        "Softmax", "Split", "Squeeze", "TopK", "Unsqueeze"},
       11,
       axes_count_from_start},
      {kLaterReductions, 11, axes_count_from_start},
      {{"Clip"}, 11, clip_takes_numbers},
      {{"Gather", "ScatterElements"}, 11, indices_count_from_start},
      {{"Gemm"}, 11, gemm_has_bias},
      {{"OneHot"}, 11, one_hot_counts_from_start},
      {{"Pad"}, 11, pad_takes_numbers},
      {{"Resize"}, 11, resize_has_one_mode},
      {{"Scan"}, 11, scan_counts_from_start},
      {{"Slice"}, 11, slice_counts_from_start},
      {{"Dropout"}, 10, drop_mask_of_dropout},
      {{"Resize"}, 10, resize_only_enlarges},
      {{"Slice"}, 10, slice_takes_lists},
      {{"TopK"}, 10, top_takes_number},
      {{"Constant"}, 9, constant_is_plain},
      {{"ConstantOfShape"}, 9, constant_of_shape_expands},
      {{"Scan"}, 9, refuse_batched_scan},
      {{"Upsample"}, 9, upsample_takes_list},
      {{"Max", "Mean", "Min", "Sum"}, 8, operands_are_alike},
  };
  return rules;
}

}  // namespace graft::lowering
