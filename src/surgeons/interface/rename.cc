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

using Renames = std::vector<std::pair<const Value*, std::string>>;

Renames requested_names(Rewriter& rewriter, Side side) {
  const auto& old_names = rewriter.options().get<std::vector<std::string>>("old_names");
  const auto& new_names = rewriter.options().get<std::vector<std::string>>("new_names");
  if (old_names.size() != new_names.size())
    throw UsageError(text("there are {} old_names and {} new_names, and they go in pairs",
                          old_names.size(), new_names.size()));
  if (std::set(old_names.begin(), old_names.end()).size() != old_names.size())
    throw UsageError("old_names holds a name twice");
  const auto find = side == Side::input ? find_input : find_output;
  Renames renames;
  for (size_t i = 0; i < old_names.size(); ++i) {
    if (new_names[i].empty()) throw UsageError("a new name cannot be empty");
    const Value* value = find(rewriter.model().graph(), old_names[i]);
    if (!value) rewriter.warn(text("the model has no {} {}", side, quote(old_names[i])));
    if (value && old_names[i] != new_names[i]) renames.emplace_back(value, new_names[i]);
  }
  return renames;
}

void rename_values(Rewriter& rewriter, Side side) {
  const Renames renames = requested_names(rewriter, side);
  if (renames.empty()) return;
  restructure_model(rewriter, [&](Edit& edit) {
    std::vector<std::string> changes;
    for (const auto& [value, name] : renames) {
      changes.push_back(text("{} is {}", value, quote(name)));
      side == Side::input ? edit.rename_input(value, name) : edit.rename_output(value, name);
    }
    require_of_callers(edit, text("callers use the new {} names: {}", side, join(changes)));
    edit.count_as(renames.size());
  });
}

Surgeon rename_surgeon(std::string name, Side side) {
  return {
      .name = std::move(name),
      .summary = text("Renames {}s of the model.", side),
      .options = {{"old_names", OptionType::strings, "", "The names that they have now.", {}, true},
                  {"new_names", OptionType::strings, "", "A new name for each.", {}, true}},
      .run = [side](Rewriter& rewriter) { rename_values(rewriter, side); }};
}

size_t checked_index(const Options& options, const std::string& option, size_t count) {
  const int64_t index = options.get<int64_t>(option);
  if (const auto counted = normalize_axis(index, count)) return *counted;
  throw Error(text("{} is {}, and there are only {}", option, index, count));
}

/// A declaration with one dimension renamed.
struct RenamedDimension {
  Type type;
  size_t axis;
  Dim before;

  /// Says so to the callers of a model whose input or output `value` is.
  void announce(Edit& edit, const Value& value) const {
    if (value.is_input() && before.value()) {
      require_of_callers(
          edit, text("the graph works when axis {} of {} is not {}", axis, &value, before));
    } else {
      const std::string& name = as_symbol((*type.shape)[axis])->name;
      tell_callers(edit, text("axis {} of {} is named {}", axis, &value, quote(name)));
    }
  }
};

// Null if it already has the name.
std::optional<RenamedDimension> rename_dimension(const Options& options, const Value& value,
                                                 Type type) {
  if (!type.shape) throw Error(text("{} has no shape", &value));
  const std::string& name = options.get<std::string>("dim_name");
  if (name.empty()) throw UsageError("dim_name cannot be empty");
  const size_t axis = checked_index(options, "dim_idx", type.shape->size());
  Dim before = std::exchange((*type.shape)[axis], Dim::named(name));
  if (before == Dim::named(name)) return std::nullopt;
  return RenamedDimension{std::move(type), axis, std::move(before)};
}

// A runtime would go on trusting the inner sizes that followed from a fixed one.
void forget_inner_sizes(Edit& edit) {
  for (const Graph* graph : graphs_under(edit.graph())) {
    for (const Value* value : values_of(*graph)) {
      Type type = value->declared.type;
      if (!type.shape || !value->producer()) continue;
      type.shape = Shape(type.shape->size(), Dim::blank());
      edit.declare(value, std::move(type));
    }
  }
}

void rename_input_dimension(Rewriter& rewriter) {
  const Options& options = rewriter.options();
  const Graph& graph = rewriter.model().graph();
  const auto* name = options.find<std::string>("input_name");
  if (!name && !options.find<int64_t>("input_idx"))
    throw UsageError("RenameInputDims needs input_name or input_idx");
  const Value* input =
      name ? find_input(graph, *name)
           : graph.inputs()[checked_index(options, "input_idx", graph.inputs().size())];
  if (!input) {
    std::vector<std::string> names;
    for (const Value* each : graph.inputs()) names.push_back(each->name);
    throw Error(text("the model has no input {}", quote(*name)), suggest(*name, names));
  }
  const auto renamed = rename_dimension(options, *input, input->declared.type);
  if (!renamed) return;
  restructure_model(rewriter, [&](Edit& edit) {
    renamed->announce(edit, *input);
    edit.declare(input, renamed->type);
    if (renamed->before.value()) forget_inner_sizes(edit);
  });
}

void rename_output_dimension(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  const size_t slot = checked_index(rewriter.options(), "output_idx", graph.sink().input_count());
  const Value& output = *graph.sink().input(slot);
  const auto renamed =
      rename_dimension(rewriter.options(), output, graph.output_declarations[slot].type);
  if (!renamed) return;
  restructure_model(rewriter, [&](Edit& edit) {
    renamed->announce(edit, output);
    edit.declare_output(graph, slot, renamed->type);
    if (output.listed_at && !output.is_input()) edit.declare(&output, renamed->type);
  });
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
