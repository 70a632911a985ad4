#include "surgeons/cleanup/common.h"

#include <algorithm>

#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::cleanup {
namespace {

Inputs listed_constants(const Graph& graph) {
  Inputs values;
  std::ranges::copy_if(graph.inputs(), std::back_inserter(values), &Value::initializer);
  return values;
}

}  // namespace

bool replace(Rewriter& rewriter, const Value* output,
             const std::function<const Value*(Edit&)>& make) {
  return static_cast<bool>(rewriter.rewrite(
      *output->producer(), [&](Match&, Edit& edit) { return edit.replace(output, make(edit)); }));
}

bool is_stored(const Value& value) {
  return value.initializer() || produced_by(&value, "Constant");
}

bool may_be_stored(const Value* value, const Tensor& tensor) {
  const auto keeps_zeros = [](const Use& use) {
    return use.slot == 1 && use.node->is("Reshape") && use.node->int_or("allowzero", 0) != 0;
  };
  if (tensor.dtype() != DType::int64 || std::ranges::none_of(value->uses(), keeps_zeros))
    return true;
  const Ints sizes = tensor.ints();
  return std::ranges::count(sizes, 0) == 0 || std::ranges::count(sizes, -1) == 0;
}

bool only_names_an_output(const Node& node) {
  if (!node.is("Identity") || !node.input(0) || !node.output_is_used(0)) return false;
  const auto returns = [&](const Use& use) { return use.node == &node.graph().sink(); };
  const Value& source = *node.input(0);
  return std::ranges::all_of(node.output()->uses(), returns) &&
         (!source.producer() || &source.graph() != &node.graph() ||
          (source.is_output() && std::ranges::any_of(source.uses(), returns)));
}

bool is_ordinary(const Node& node) {
  return node.op().domain.empty() && node.input(0) && node.output() &&
         !has_attribute_references(node);
}

const Node* ordinary_producer(const Value* value, OpId op) {
  const Node* node = produced_by(value, op);
  return node && is_ordinary(*node) ? node : nullptr;
}

const Node* only_reader(const Value* value) {
  if (!value || value->uses().size() != 1) return nullptr;
  const Node* reader = value->uses().front().node;
  return &reader->graph() == &value->graph() && is_ordinary(*reader) ? reader : nullptr;
}

// ONNX Runtime has both operators in its own domain too.
bool reads_dequantized(const Node& node) {
  return std::ranges::any_of(node.inputs(), [](const Value* input) {
    return input && input->producer() && input->producer()->op_type == "DequantizeLinear";
  });
}

bool touches_quantization(const Node& node) {
  const auto quantizes = [](const Use& use) { return use.node->op_type == "QuantizeLinear"; };
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (node.output(slot) && std::ranges::any_of(node.output(slot)->uses(), quantizes)) return true;
  return reads_dequantized(node);
}

std::optional<Ints> pad_amounts(const NodeFacts& pad) {
  std::optional<Ints> given = pad.ints(1, "pads");
  if (!given || given->size() % 2 != 0) return std::nullopt;
  if (!pad.node.input(3)) return given;

  const std::optional<Ints> axes = pad.ints(3);
  if (!pad.shape(0) || !axes || 2 * axes->size() != given->size()) return std::nullopt;
  const size_t rank = pad.shape(0)->size();
  if (!pad.axes(3, rank)) return std::nullopt;
  Ints amounts(2 * rank);
  for (size_t i = 0; i < axes->size(); ++i) {
    const size_t axis = *normalize_axis((*axes)[i], rank);
    amounts[axis] = (*given)[i];
    amounts[rank + axis] = (*given)[axes->size() + i];
  }
  return amounts;
}

void unlist_constants(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  if (model.ir_version >= 4) return;
  // Later versions do not let a nested graph list its own.
  for (const Graph* graph : graphs_under(model.graph()))
    if (graph->parent() && !listed_constants(*graph).empty()) return;
  const Inputs constants = listed_constants(model.graph());
  if (constants.empty()) return;
  surgeons::edit_model(rewriter, [&](Edit& edit) {
    for (const Value* constant : constants) edit.freeze_input(constant);
    surgeons::tell_callers(
        edit, "the IR version is now 4, and the constants are no longer listed as inputs");
  });
}

}  // namespace graft::cleanup
