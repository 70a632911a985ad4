#include "surgeons/precision/float_flow.h"

#include <algorithm>
#include <set>

#include "graft/questions.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "ops/type_variables.h"

namespace graft::precision {
namespace {

using Kind = Step::Kind;

void keep_common(std::vector<DType>& dtypes, const std::vector<DType>& others) {
  std::erase_if(dtypes, [&](DType dtype) { return std::ranges::count(others, dtype) == 0; });
}

// Packed weights are exact in any float type, and their scales are weights like others.
bool unpacks_a_weight(Analysis& analysis, const Node& node) {
  return node.is("DequantizeLinear") && analysis.constant(node.input(0)) &&
         bit_width(analysis.dtype(node.input(0))) <= 8;
}

bool only_moves(Analysis& analysis, const Node& node) {
  return has_trait(node.op(), Trait::moves_data) || node.is("Where") || node.is("Trilu") ||
         node.is("ConstantOfShape") || unpacks_a_weight(analysis, node);
}

// The engine sets the type of these results, which no input gives.
bool sets_own_type(const Node& node) {
  return node.is("ConstantOfShape") || node.is("DequantizeLinear");
}

}  // namespace

bool multiplies_matrices(const Step& step) {
  return step.is("MatMul") || step.is("Gemm") || step.is("Einsum") || step.is(ms("FusedMatMul"));
}

FloatFlow::FloatFlow(Analysis& analysis)
    : analysis_(analysis), links_(analysis.model().value_count()) {
  add_graph(main());
  link_steps();
  collect_other_reads();
}

DType FloatFlow::dtype(const Value* value) const {
  const DType known = analysis_.dtype(value);
  return known != DType::undefined || !value ? known : links_[value->id()].told;
}

const Step* FloatFlow::writer_of(const Value* value) const {
  const size_t index = links_[value->id()].writer;
  return index == SIZE_MAX ? nullptr : &steps_[index];
}

std::vector<const Step*> FloatFlow::readers_of(const Value* value) const {
  std::vector<const Step*> readers;
  for (const size_t index : links_[value->id()].readers) readers.push_back(&steps_[index]);
  return readers;
}

const Value* FloatFlow::source_of(const Value* value) const {
  const Value* source = links_[value->id()].source;
  return source ? source : value;
}

Read FloatFlow::read_at(const Node& node, size_t slot) const {
  return {&node, slot, source_of(node.input(slot)), dtype(node.input(slot))};
}

void FloatFlow::tell(const Value* value, DType dtype) {
  if (analysis_.type(value).non_tensor.empty()) links_[value->id()].told = dtype;
}

void FloatFlow::add_graph(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (node->is("Constant") || node->is("Shape") || node->is("Size") || add_cast(*node)) continue;
    if (node->subgraphs().empty()) {
      add_operator(*node);
    } else if (!add_branches(*node) && !add_loop(*node)) {
      for (const Graph* nested : node->subgraphs()) add_graph(*nested);
      add_unchangeable(*node, Kind::unknown);
    }
  }
}

bool FloatFlow::add_cast(const Node& node) {
  if (!is_cast(node) || !node.input(0) || !node.output()) return false;
  if (node.is("CastLike")) tell(node.output(), dtype(node.input(1)));
  // Reading a string can fail, so that cast may not be moved out of its branch.
  if (is_working_float(dtype(node.output())) && dtype(node.input(0)) != DType::string) {
    links_[node.output()->id()].source = source_of(node.input(0));
    casts_.push_back(&node);
  }
  return true;
}

void FloatFlow::add_operator(const Node& node) {
  const auto variables = type_variables_of(node);
  if (!variables) return add_unchangeable(node, Kind::unknown);

  Step step{&node, only_moves(analysis_, node) ? Kind::moves : Kind::computes};
  step.permitted = {DType::float32, DType::float16, DType::bfloat16};
  // A reinterpreted float has to keep its bits, and a sequence has a type of its own.
  bool can_change = !node.is("BitCast");
  for (const TypeVariable& variable : *variables) {
    Inputs values;
    for (const size_t slot : variable.inputs) values.push_back(node.input(slot));
    for (const size_t slot : variable.outputs) values.push_back(node.output(slot));
    const auto known = std::ranges::find_if(
        values, [&](const Value* value) { return dtype(value) != DType::undefined; });
    if (known == values.end()) can_change = false;
    if (known == values.end() || !is_working_float(dtype(*known))) continue;
    for (const Value* value : values) tell(value, dtype(*known));

    keep_common(step.permitted, variable.floats);
    can_change = can_change && (!variable.inputs.empty() || sets_own_type(node));
    for (const size_t slot : variable.inputs)
      if (is_working_float(dtype(node.input(slot)))) step.reads.push_back(read_at(node, slot));
    for (const size_t slot : variable.outputs)
      if (is_working_float(dtype(node.output(slot)))) step.results.push_back(node.output(slot));
  }
  for (size_t slot = 0; slot < std::max(node.input_count(), node.output_count()); ++slot)
    for (const Value* value : {node.input(slot), node.output(slot)})
      can_change = can_change && analysis_.type(value).non_tensor.empty();
  if (!can_change || node.op_type.starts_with("Sequence") || node.op_type.starts_with("Optional") ||
      node.is("SplitToSequence") || (step.reads.empty() && step.results.empty()))
    return add_unchangeable(node, Kind::computes);
  std::ranges::sort(step.reads, {}, &Read::slot);
  add_step(std::move(step));
}

void FloatFlow::add_unchangeable(const Node& node, Kind kind) {
  Step step{&node, kind};
  for (size_t slot = 0; slot < node.input_count(); ++slot)
    if (is_working_float(dtype(node.input(slot)))) step.reads.push_back(read_at(node, slot));
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (is_working_float(dtype(node.output(slot)))) step.results.push_back(node.output(slot));
  if (!step.reads.empty() || !step.results.empty()) add_step(std::move(step));
}

bool FloatFlow::add_branches(const Node& node) {
  const std::vector<Graph*> branches = node.subgraphs();
  if (!node.is("If") || branches.size() != 2) return false;
  for (const Graph* branch : branches) add_graph(*branch);
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    add_crossing(node, Kind::moves, {{&branches[0]->sink(), slot}, {&branches[1]->sink(), slot}},
                 {node.output(slot)});
  return true;
}

bool FloatFlow::add_loop(const Node& node) {
  const bool is_loop = node.is("Loop");
  if (!is_loop && !(node.is("Scan") && node.graph().opsets().version() >= 9)) return false;
  const Graph& body = *node.subgraphs().front();
  const Node& sink = body.sink();
  // A loop's inputs start with a count and a condition, and its body's outputs with a condition.
  const size_t first_input = is_loop ? 2 : 0, first_result = is_loop ? 1 : 0;
  const auto scanned = static_cast<size_t>(is_loop ? 0 : node.int_or("num_scan_inputs", 0));
  const size_t inputs = body.inputs().size();
  if (inputs != node.input_count() || scanned > inputs || inputs - scanned < first_input)
    return false;
  const size_t states = inputs - scanned - first_input;
  if (sink.input_count() < first_result + states) return false;

  for (size_t slot = first_input; slot < inputs; ++slot)
    tell(body.inputs()[slot], dtype(node.input(slot)));
  for (size_t slot = inputs - scanned; slot < inputs; ++slot)
    add_crossing(node, Kind::moves, {{&node, slot}}, {body.inputs()[slot]});
  add_graph(body);
  for (size_t i = 0; i < states; ++i)
    add_crossing(node, Kind::carries, {{&node, first_input + i}, {&sink, first_result + i}},
                 {body.inputs()[first_input + i], node.output(i)});
  for (size_t slot = states; slot < node.output_count(); ++slot)
    add_crossing(node, Kind::moves, {{&sink, first_result + slot}}, {node.output(slot)});
  return true;
}

void FloatFlow::add_crossing(const Node& node, Kind kind, const std::vector<Slot>& slots,
                             const Inputs& results) {
  Step step{&node, kind};
  const DType common = dtype(slots.front().node->input(slots.front().slot));
  if (!is_working_float(common)) return;
  for (const auto& [reader, slot] : slots) {
    if (dtype(reader->input(slot)) != common) return;
    step.reads.push_back(read_at(*reader, slot));
  }
  for (const Value* result : results) {
    if (!result) continue;
    tell(result, common);
    if (dtype(result) != common) return;
    step.results.push_back(result);
  }
  step.permitted = {DType::float32, DType::float16};
  if (node.graph().opsets().version() >= 16) step.permitted.push_back(DType::bfloat16);
  add_step(std::move(step));
}

void FloatFlow::add_step(Step step) {
  std::set<DType> dtypes;
  for (const Read& read : step.reads) dtypes.insert(read.dtype);
  for (const Value* result : step.results) dtypes.insert(dtype(result));
  if (dtypes.size() == 1) step.dtype = *dtypes.begin();
  steps_.push_back(std::move(step));
}

void FloatFlow::link_steps() {
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (const Read& read : steps_[index].reads) links_[read.source->id()].readers.push_back(index);
    for (const Value* result : steps_[index].results) links_[result->id()].writer = index;
  }
}

void FloatFlow::collect_other_reads() {
  std::set<std::pair<const Node*, size_t>> taken;
  for (const Step& step : steps_)
    for (const Read& read : step.reads) taken.emplace(read.node, read.slot);
  for (const Graph* graph : graphs_under(main())) {
    std::vector<const Node*> nodes = graph->nodes();
    nodes.push_back(&graph->sink());
    for (const Node* node : nodes) {
      if (node->output() && source_of(node->output()) != node->output()) continue;
      for (size_t slot = 0; slot < node->input_count(); ++slot) {
        if (!is_working_float(dtype(node->input(slot))) || taken.contains({node, slot})) continue;
        const Read read = read_at(*node, slot);
        const bool takes_any =
            node->is("Shape") || node->is("Size") ||
            (is_cast(*node) && slot == 0 && is_working_float(dtype(read.source)));
        (node == &main().sink() ? outputs_
         : takes_any            ? free_reads_
                                : fixed_reads_)
            .push_back(read);
      }
    }
  }
}

}  // namespace graft::precision
