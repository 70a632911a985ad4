#include <map>
#include <set>

#include "base/strings.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/facts.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

enum class Side : uint8_t { input, output };

std::string to_string(Side side) { return side == Side::input ? "input" : "output"; }

// An input that is returned as it is has one name for both roles, until a copy parts them.
Value* output_apart_from(Value& input) {
  Node& sink = input.graph().sink();
  Value* copy = insert_node(sink, "Identity", {&input}, input.name);
  for (size_t slot = 0; slot < sink.input_count(); ++slot)
    if (sink.input(slot) == &input) sink.set_input(slot, copy);
  return copy;
}

std::vector<std::pair<Value*, std::string>> requested_names(Rewriter& rewriter, Side side) {
  const auto& old_names = rewriter.options().get<std::vector<std::string>>("old_names");
  const auto& new_names = rewriter.options().get<std::vector<std::string>>("new_names");
  if (old_names.size() != new_names.size())
    throw UsageError(text("there are {} old_names and {} new_names, and they go in pairs",
                          old_names.size(), new_names.size()));
  if (std::set(old_names.begin(), old_names.end()).size() != old_names.size())
    throw UsageError("old_names holds a name twice");
  const auto find = side == Side::input ? find_input : find_output;
  std::vector<std::pair<Value*, std::string>> renames;
  for (size_t i = 0; i < old_names.size(); ++i) {
    if (new_names[i].empty()) throw UsageError("a new name cannot be empty");
    Value* value = find(rewriter.model().graph(), old_names[i]);
    if (!value) rewriter.warn(text("the model has no {} {}", side, quote(old_names[i])));
    if (value && old_names[i] != new_names[i]) renames.emplace_back(value, new_names[i]);
  }
  return renames;
}

void rename_values(Rewriter& rewriter, Side side) {
  auto renames = requested_names(rewriter, side);
  if (renames.empty()) return;
  Graph& graph = rewriter.model().graph();
  auto holders = values_by_name(graph);
  std::vector<std::string> changes;
  for (const auto& [value, name] : renames) {
    if (!value->is_input() || !find_output(graph, value->name)) holders.erase(value->name);
    changes.push_back(text("{} is {}", value, quote(name)));
  }
  std::vector<Value*> displaced;
  for (const auto& [value, name] : renames) {
    Value* holder = std::exchange(holders[name], value);
    if (holder && (holder->is_input() || find_output(graph, holder->name)))
      throw Error(text("{} cannot be named {}: another input or output is", value, quote(name)));
    if (holder) displaced.push_back(holder);
  }
  require_of_callers(rewriter, text("callers use the new {} names: {}", side, join(changes)));

  for (Value* inner : displaced) inner->name = rewriter.unique_name(inner->name);
  for (auto& [value, name] : renames) {
    if (!value->is_input() || !find_output(graph, value->name)) continue;
    Value* output = output_apart_from(*value);
    if (side == Side::output) value = output;
  }
  for (const auto& [value, name] : renames) value->name = name;
  rewriter.changed(renames.size());
}

Surgeon rename_surgeon(std::string name, Side side) {
  return {.name = std::move(name),
          .summary = text("Renames {}s of the model.", side),
          .options = {{"old_names", OptionType::strings, "", "The present names.", {}, true},
                      {"new_names", OptionType::strings, "", "A new name for each.", {}, true}},
          .run = [side](Rewriter& rewriter) { rename_values(rewriter, side); }};
}

size_t checked_index(const Options& options, const std::string& option, size_t count) {
  const int64_t index = options.get<int64_t>(option);
  if (const auto counted = normalize_axis(index, count)) return *counted;
  throw Error(text("{} is {}, and there are only {}", option, index, count));
}

// Returns the size that the dimension had, unless it already has the name.
std::optional<Dim> rename_dimension(Rewriter& rewriter, const Value& value, Type& type) {
  const Options& options = rewriter.options();
  if (!type.shape) throw Error(text("{} has no shape", &value));
  const std::string& name = options.get<std::string>("dim_name");
  if (name.empty()) throw UsageError("dim_name cannot be empty");
  const size_t axis = checked_index(options, "dim_idx", type.shape->size());
  Dim& size = (*type.shape)[axis];
  if (size == Dim::named(name)) return std::nullopt;
  if (value.is_input() && size.value()) {
    require_of_callers(rewriter,
                       text("the graph works when axis {} of {} is not {}", axis, &value, size));
  } else {
    tell_callers(rewriter, text("axis {} of {} is named {}", axis, &value, quote(name)));
  }
  rewriter.changed();
  return std::exchange(size, Dim::named(name));
}

void rename_input_dimension(Rewriter& rewriter) {
  const Options& options = rewriter.options();
  Graph& graph = rewriter.model().graph();
  const auto* name = options.find<std::string>("input_name");
  if (!name && !options.find<int64_t>("input_idx"))
    throw UsageError("RenameInputDims needs input_name or input_idx");
  Value* input = name ? find_input(graph, *name)
                      : graph.inputs()[checked_index(options, "input_idx", graph.inputs().size())];
  if (!input) {
    std::vector<std::string> names;
    for (const Value* each : graph.inputs()) names.push_back(each->name);
    throw Error(text("the model has no input {}", quote(*name)), suggest(*name, names));
  }
  const std::optional<Dim> before = rename_dimension(rewriter, *input, input->declared.type);
  if (!before || !before->value()) return;
  // A runtime would go on trusting the inner sizes that followed from the fixed one.
  for (Graph* nested : graphs_under(graph))
    for (Value* value : values_of(*nested))
      if (std::optional<Shape>& shape = value->declared.type.shape; shape && value->producer())
        shape = Shape(shape->size(), Dim::blank());
}

void rename_output_dimension(Rewriter& rewriter) {
  Graph& graph = rewriter.model().graph();
  const size_t slot = checked_index(rewriter.options(), "output_idx", graph.sink().input_count());
  Value& output = *graph.sink().input(slot);
  Type& type = graph.output_declarations[slot].type;
  if (rename_dimension(rewriter, output, type) && output.listed_at && !output.is_input())
    output.declared.type = type;
}

std::vector<OptionSpec> dimension_options(std::vector<OptionSpec> options) {
  options.push_back({"dim_idx", OptionType::integer, "", "The axis.", {}, true});
  options.push_back({"dim_name", OptionType::string, "", "Its new name.", {}, true});
  return options;
}

}  // namespace

Surgeon rename_inputs() { return rename_surgeon("RenameInputs", Side::input); }

Surgeon rename_outputs() { return rename_surgeon("RenameOutputs", Side::output); }

Surgeon rename_input_dims() {
  return {.name = "RenameInputDims",
          .summary = "Gives one dimension of an input a symbolic name.",
          .options = dimension_options(
              {{"input_name", OptionType::string, "", "The input."},
               {"input_idx", OptionType::integer, "", "Its position, if no name is given."}}),
          .run = rename_input_dimension};
}

Surgeon rename_output_dims() {
  return {.name = "RenameOutputDims",
          .summary = "Gives one dimension of an output a symbolic name.",
          .options = dimension_options(
              {{"output_idx", OptionType::integer, "", "The output's position.", {}, true}}),
          .run = rename_output_dimension};
}

}  // namespace graft::surgeons
