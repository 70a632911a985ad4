#include <set>
#include <unordered_set>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

bool is_typed(const Type& type) {
  return type.dtype != DType::undefined || !type.non_tensor.empty();
}

void expose(Rewriter& rewriter, Inputs values) {
  const Inputs outputs = rewriter.model().graph().sink().inputs();
  std::unordered_set<const Value*> exposed(outputs.begin(), outputs.end());
  std::erase_if(values, [&](const Value* value) { return !exposed.insert(value).second; });
  if (values.empty()) return;
  restructure_model(rewriter, [&](Edit& edit) {
    for (const Value* value : values) {
      const Type& type = rewriter.analysis().type(value);
      if (!is_typed(type)) rewriter.warn(text("the new output {} has no known type", value));
      edit.add_output(value, declarable(type));
    }
    tell_callers(edit, text("the model has {} more outputs", values.size()));
    edit.count_as(values.size());
  });
}

void expose_nodes(Rewriter& rewriter) {
  const auto& names = rewriter.options().get<std::vector<std::string>>("names");
  std::set<std::string> missing(names.begin(), names.end());
  const std::set<std::string> wanted = missing;
  Inputs values;
  for (const Node* node : rewriter.model().graph().nodes()) {
    if (!wanted.contains(node->name) || !node->output()) continue;
    missing.erase(node->name);
    values.push_back(node->output());
  }
  for (const std::string& name : missing)
    rewriter.warn(text("the main graph has no node {}", quote(name)));
  expose(rewriter, values);
}

void expose_values(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  const auto* names =
      rewriter.options().find<std::vector<std::string>>("intermediate_tensor_to_add");
  Inputs values;
  if (names) {
    const auto named = values_by_name(graph);
    for (const std::string& name : *names) {
      if (!named.contains(name)) throw Error(text("the main graph has no value {}", quote(name)));
      values.push_back(named.at(name));
    }
  } else {
    values = values_of(graph);
    std::erase_if(values, [](const Value* value) { return !value->producer(); });
  }
  expose(rewriter, values);
}

// A single number is exposed as a list of one.
void expose_parameter(Edit& edit, const Value* value, const std::string& name) {
  Analysis& analysis = edit.analysis();
  if (const Tensor* stored = analysis.constant(value); stored && stored->shape().empty())
    value = edit.constant(stored->reshaped({1}), name + "_value");
  edit.add_output(value, declarable(analysis.type(value)), name);
}

void stage_quantized(Edit& edit, const Value* output, const std::string& scale_name,
                     const std::string& zero_name) {
  const Graph& graph = edit.graph();
  Analysis& analysis = edit.analysis();
  const Node& dequantize = *output->producer();
  const Value* quantized = dequantize.input(0);
  const Value* scale = dequantize.input(1);
  const Value* zero_point = dequantize.input(2);
  Type type = declarable(analysis.type(quantized));
  if (zero_point && !is_typed(type)) type.dtype = analysis.dtype(zero_point);
  if (!scale || !is_typed(type) || !analysis.shape(scale))
    throw Error(text("the types of the inputs of {} are not known", dequantize));
  if (find_output(graph, quantized->name)) throw Error(text("{} is already an output", quantized));
  const auto named = values_by_name(graph);
  for (const std::string& taken : {scale_name, zero_name})
    if (named.contains(taken)) throw Error(text("the name {} is taken", quote(taken)));
  require_of_callers(edit, text("callers dequantise {} themselves, by {} and {}, to get {}",
                                quantized, quote(scale_name), quote(zero_name), output));

  if (!zero_point) {
    const Tensor* stored = analysis.constant(scale);
    zero_point = edit.constant(Tensor::zeros(type.dtype, stored ? stored->shape() : Ints()),
                               zero_name + "_default");
  }
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot) {
    if (graph.sink().input(slot) != output) continue;
    if (!type.shape) type.shape = graph.output_declarations[slot].type.shape;
    edit.set_output(slot, quantized, type);
  }
  expose_parameter(edit, scale, scale_name);
  expose_parameter(edit, zero_point, zero_name);
}

void expose_quantized(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  const std::string& name = rewriter.options().get<std::string>("output_name");
  const std::string scale_name = name + "_exposed_scale_output";
  const Value* output = find_output(graph, name);
  if (!output && find_output(graph, scale_name)) return;
  if (!output) throw Error(text("the model has no output {}", quote(name)));
  if (!produced_by(output, "DequantizeLinear") && !produced_by(output, ms("DequantizeLinear")))
    throw Error(text("{} does not come from a DequantizeLinear", output));
  edit_model(rewriter, [&](Edit& edit) {
    stage_quantized(edit, output, scale_name, name + "_exposed_zero_point_output");
  });
}

}  // namespace

Surgeon expose_outputs() {
  return {.name = "ExposeOutputs",
          .summary = "Makes the first output of each named node an output of the model.",
          .options = {{"names", OptionType::strings, "", "The nodes.", {}, true}},
          .run = expose_nodes};
}

Surgeon add_intermediate_tensors_to_outputs() {
  return {.name = "AddIntermediateTensorsToOutputs",
          .summary = "Makes inner values outputs of the model.",
          .options = {{"intermediate_tensor_to_add", OptionType::strings, "",
                       "The values. By default, all that the main graph computes."}},
          .run = expose_values};
}

Surgeon expose_quantized_output() {
  return {.name = "ExposeQuantizedOutput",
          .summary =
              "Removes the DequantizeLinear before an output, and returns the quantised numbers, "
              "their scale and their zero point.",
          .options = {{"output_name", OptionType::string, "", "The output.", {}, true}},
          .run = expose_quantized};
}

}  // namespace graft::surgeons
