#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "analysis/analysis.h"
#include "base/strings.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/interface.h"
#include "tensor/storage.h"

namespace graft::surgeons {
namespace {

void reorder(Rewriter& rewriter) {
  const Ints& permutation = rewriter.options().get<Ints>("permutation");
  const std::vector<Value*>& old = rewriter.model().graph().inputs();
  Ints natural(old.size());
  std::iota(natural.begin(), natural.end(), 0);
  if (!std::ranges::is_permutation(permutation, natural))
    throw Error(text("{} is not a permutation of the model's {} inputs", permutation, old.size()));
  if (permutation == natural) return;
  restructure_model(rewriter, [&](Edit& edit) {
    require_of_callers(edit, "callers that feed by position use the new order of inputs");
    Inputs order;
    for (const int64_t from : permutation) order.push_back(old[static_cast<size_t>(from)]);
    edit.reorder_inputs(order);
  });
}

using Removed = std::unordered_set<const Value*>;

bool reads_only(const Node& node, const Removed& removed) {
  return std::ranges::all_of(node.inputs(),
                             [&](const Value* input) { return !input || removed.contains(input); });
}

// Adds what is computed from removed values alone, and returns the nodes that read others too.
std::vector<const Node*> follow_removal(Inputs pending, Removed& removed) {
  std::vector<const Node*> readers;
  std::unordered_set<const Node*> seen;
  removed.insert(pending.begin(), pending.end());
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node& reader = *use.node;
      if (is_sink(reader))
        throw Error(text("nothing would be left to compute the output {}", value));
      if (seen.insert(&reader).second) readers.push_back(&reader);
      for (size_t slot = 0; slot < reader.output_count() && reads_only(reader, removed); ++slot)
        if (reader.output(slot) && removed.insert(reader.output(slot)).second)
          pending.push_back(reader.output(slot));
    }
  }
  std::erase_if(readers, [&](const Node* node) { return reads_only(*node, removed); });
  return readers;
}

// An optional input becomes empty, so that later slots keep their meaning; only a list closes up.
Outcome drop_operands(Match& m, Edit& edit, const Removed& removed) {
  const Node& node = m.root();
  Inputs inputs = node.inputs();
  for (const Value*& input : inputs)
    if (removed.contains(input)) input = nullptr;
  if (node.is("Concat") || node.is("Sum") || node.is("Mean") || node.is("Min") || node.is("Max"))
    std::erase(inputs, nullptr);
  if (!inputs.front()) return m.decline("required", "it needs {}", node.input(0));
  edit.approximate("input-dropped", "nodes that read a removed input now do without it");
  return edit.replace(node, edit.copy_of(node, inputs));
}

void remove(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  Inputs inputs;
  std::vector<std::string> names;
  for (const std::string& name : rewriter.options().get<std::vector<std::string>>("names")) {
    const Value* input = find_input(graph, name);
    if (!input) rewriter.warn(text("the model has no input {}", quote(name)));
    if (!input || std::ranges::count(inputs, input)) continue;
    inputs.push_back(input);
    names.push_back(quote(name));
  }
  if (inputs.empty()) return;
  restructure_model(rewriter, [&](Edit& edit) {
    require_of_callers(edit, "callers no longer feed " + join(names));
    discard_dead_code(edit, graph);
    edit.count_as(0);
  });
  Removed removed;
  for (const Node* reader : follow_removal(inputs, removed))
    if (reader->is_linked())
      rewrite_or_fail(rewriter, *reader,
                      [&](Match& m, Edit& edit) { return drop_operands(m, edit, removed); });
  restructure_model(rewriter, [&](Edit& edit) {
    for (const Value* input : inputs) edit.remove_input(input);
    edit.count_as(inputs.size());
  });
}

void freeze_initializers(Rewriter& rewriter) {
  Inputs defaulted;
  for (const Value* input : rewriter.model().graph().inputs())
    if (input->initializer() || input->sparse_initializer()) defaulted.push_back(input);
  if (defaulted.empty()) return;
  restructure_model(rewriter, [&](Edit& edit) {
    for (const Value* input : defaulted) edit.freeze_input(input);
    tell_callers(edit, "initializers can no longer be overridden");
    edit.count_as(defaulted.size());
  });
}

bool is_all_zero(const Tensor& tensor) {
  return content_digest(tensor) == content_digest(Tensor::zeros(tensor.dtype(), tensor.shape()));
}

bool is_all_zero(Analysis& analysis, const Value* value) {
  if (const Node* fill = produced_by(value, "ConstantOfShape"))
    return !fill->find<Tensor>("value") || is_all_zero(*fill->find<Tensor>("value"));
  return analysis.constant(value) && is_all_zero(*analysis.constant(value));
}

const Value* zeros_like(Edit& edit, const Value* x) {
  const Type type = edit.analysis().type(x);
  if (const auto sizes = type.shape ? to_ints(*type.shape) : std::nullopt)
    return edit.constant(Tensor::zeros(type.dtype, *sizes), "zeros");
  Inputs sizes;
  for (int64_t axis = 0; type.shape && axis < std::ssize(*type.shape); ++axis)
    sizes.push_back(build::size_of(edit, x, axis));
  return edit.op("ConstantOfShape",
                 {type.shape ? build::concat(edit, sizes, 0) : edit.op("Shape", {x})},
                 {{"value", Tensor::zeros(type.dtype, {1})}});
}

void zero_out(Rewriter& rewriter) {
  const std::string& name = rewriter.options().get<std::string>("node_name");
  const int64_t index = rewriter.options().get<int64_t>("input_idx");
  const Node* node = find_node(rewriter.model().graph(), name);
  if (!node) return rewriter.warn(text("the model has no node {}", quote(name)));
  const std::optional<size_t> slot = normalize_axis(index, node->input_count());
  if (!slot || !node->input(*slot)) throw Error(text("{} has no input {}", *node, index));
  const Value* old = node->input(*slot);
  if (bit_width(rewriter.analysis().dtype(old)) == 0)
    return rewriter.warn(text("{} is not known to be a tensor of numbers", old));
  if (is_all_zero(rewriter.analysis(), old)) return;
  rewrite_or_fail(rewriter, *node, [&](Match&, Edit& edit) {
    Inputs inputs = node->inputs();
    inputs[*slot] = zeros_like(edit, old);
    edit.approximate("zeroed", text("{} reads zeros in place of {}", *node, old));
    return edit.replace(*node, edit.copy_of(*node, inputs));
  });
}

}  // namespace

Surgeon reorder_inputs() {
  return {.name = "ReorderInputs",
          .summary = "Puts the inputs of the model in another order.",
          .options = {{"permutation",
                       OptionType::integers,
                       "",
                       "For each new position, the old one.",
                       {},
                       true}},
          .run = reorder};
}

Surgeon remove_inputs() {
  return {.name = "RemoveInputs",
          .summary = "Removes inputs of the model, and empties the optional slots that read them.",
          .options = {{"names", OptionType::strings, "", "The inputs.", {}, true}},
          .run = remove};
}

Surgeon remove_initializer_from_inputs() {
  return {.name = "RemoveInitializerFromInputs",
          .summary = "Takes initializers off the list of inputs, which makes them constants.",
          .run = freeze_initializers};
}

Surgeon zero_out_input() {
  return {.name = "ZeroOutInput",
          .summary = "Feeds one input of a node with zeros of the same shape.",
          .options = {{"node_name", OptionType::string, "", "The node.", {}, true},
                      {"input_idx", OptionType::integer, "", "The slot.", {}, true}},
          .run = zero_out};
}

}  // namespace graft::surgeons
