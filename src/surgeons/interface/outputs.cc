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

void expose(Rewriter& rewriter, const std::vector<Value*>& values) {
  Graph& graph = rewriter.model().graph();
  const Inputs outputs = graph.sink().inputs();
  std::unordered_set<const Value*> exposed(outputs.begin(), outputs.end());
  for (Value* value : values) {
    if (!exposed.insert(value).second) continue;
    const Type& type = rewriter.analysis().type(value);
    if (!is_typed(type)) rewriter.warn(text("the new output {} has no known type", value));
    graph.add_output(value, {declarable(type)});
  }
  const size_t added = graph.sink().input_count() - outputs.size();
  if (added > 0) tell_callers(rewriter, text("the model has {} more outputs", added));
  rewriter.changed(added);
}

void expose_nodes(Rewriter& rewriter) {
  const auto& names = rewriter.options().get<std::vector<std::string>>("names");
  std::set<std::string> missing(names.begin(), names.end());
  const std::set<std::string> wanted = missing;
  std::vector<Value*> values;
  for (Node* node : rewriter.model().graph().nodes()) {
    if (!wanted.contains(node->name) || !node->output()) continue;
    missing.erase(node->name);
    values.push_back(node->output());
  }
  for (const std::string& name : missing)
    rewriter.warn(text("the main graph has no node {}", quote(name)));
  expose(rewriter, values);
}

void expose_values(Rewriter& rewriter) {
  Graph& graph = rewriter.model().graph();
  const auto* names =
      rewriter.options().find<std::vector<std::string>>("intermediate_tensor_to_add");
  std::vector<Value*> values;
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

void expose_quantized(Rewriter& rewriter) {
  Graph& graph = rewriter.model().graph();
  Analysis& analysis = rewriter.analysis();
  const std::string& name = rewriter.options().get<std::string>("output_name");
  const std::string scale_name = name + "_exposed_scale_output";
  const std::string zero_name = name + "_exposed_zero_point_output";
  Value* output = find_output(graph, name);
  if (!output && find_output(graph, scale_name)) return;
  if (!output) throw Error(text("the model has no output {}", quote(name)));
  if (!produced_by(output, "DequantizeLinear") && !produced_by(output, ms("DequantizeLinear")))
    throw Error(text("{} does not come from a DequantizeLinear", output));
  Node& dequantize = *output->producer();
  Value* quantized = dequantize.input(0);
  Value* scale = dequantize.input(1);
  Value* zero_point = dequantize.input(2);
  Type type = declarable(analysis.type(quantized));
  if (zero_point && !is_typed(type)) type.dtype = analysis.dtype(zero_point);
  if (!scale || !is_typed(type) || !analysis.shape(scale))
    throw Error(text("the types of the inputs of {} are not known", dequantize));
  if (find_output(graph, quantized->name)) throw Error(text("{} is already an output", quantized));
  const auto named = values_by_name(graph);
  for (const std::string& taken : {scale_name, zero_name})
    if (named.contains(taken)) throw Error(text("the name {} is taken", quote(taken)));
  require_of_callers(rewriter, text("callers dequantise {} themselves, by {} and {}, to get {}",
                                    quantized, quote(scale_name), quote(zero_name), output));

  const auto constant = [&](const Tensor& tensor, const std::string& hint) {
    Value* value = graph.make_value(rewriter.unique_name(hint));
    graph.set_initializer(value, tensor);
    return value;
  };
  const auto add_parameter = [&](Value* value, const std::string& output_name) {
    // A single number is exposed as a list of one.
    if (const Tensor* stored = analysis.constant(value); stored && stored->shape().empty())
      value = constant(stored->reshaped({1}), output_name + "_value");
    graph.add_output(insert_node(graph.sink(), "Identity", {value}, output_name),
                     {declarable(analysis.type(value))});
  };
  if (!zero_point) {
    const Tensor* stored = analysis.constant(scale);
    zero_point = constant(Tensor::zeros(type.dtype, stored ? stored->shape() : Ints()),
                          zero_name + "_default");
  }
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot) {
    if (graph.sink().input(slot) != output) continue;
    graph.sink().set_input(slot, quantized);
    if (!type.shape) type.shape = graph.output_declarations[slot].type.shape;
    graph.output_declarations[slot] = {type};
  }
  add_parameter(scale, scale_name);
  add_parameter(zero_point, zero_name);
  erase_unused({output, zero_point});
  rewriter.changed();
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
          .summary = "Returns an output still quantised, with its scale and zero point.",
          .options = {{"output_name", OptionType::string, "", "The output.", {}, true}},
          .run = expose_quantized};
}

}  // namespace graft::surgeons
