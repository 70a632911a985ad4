#include "package/overview.h"

#include <algorithm>
#include <map>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "ir/walk.h"
#include "package/genai_config.h"
#include "package/package.h"
#include "rewrite/assumptions.h"

namespace graft {
namespace {

OverviewSection general(const Model& model) {
  OverviewSection section{"model", {{"IR version", std::to_string(model.ir_version)}}};
  for (const Opsets::Import& import : model.opsets.imports)
    section.rows.emplace_back(
        "opset " + (import.domain.empty() ? "ai.onnx" : printable(import.domain)),
        std::to_string(import.version));
  size_t nodes = 0;
  for (const Graph* graph : all_graphs(model)) nodes += graph->nodes().size();
  section.rows.emplace_back("nodes", std::to_string(nodes));
  if (!model.functions.empty())
    section.rows.emplace_back("functions", std::to_string(model.functions.size()));
  return section;
}

OverviewSection inputs(const Graph& graph) {
  OverviewSection section{"inputs", {}};
  for (const Value* input : graph.inputs())
    section.rows.emplace_back(
        printable(input->name),
        text("{}{}{}", input->declared.type, input->initializer() ? ", with a default" : "",
             input->uses().empty() ? ", unused" : ""));
  return section;
}

OverviewSection outputs(const Graph& graph) {
  OverviewSection section{"outputs", {}};
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot)
    section.rows.emplace_back(printable(graph.sink().input(slot)->name),
                              to_string(graph.output_declarations[slot].type));
  return section;
}

OverviewSection operators(const Model& model) {
  const auto counts = count_operators(model);
  std::vector<std::pair<std::string, size_t>> sorted(counts.begin(), counts.end());
  std::ranges::sort(sorted, [](const auto& a, const auto& b) {
    return a.second != b.second ? a.second > b.second : a.first < b.first;
  });
  OverviewSection section{"operators", {}};
  for (const auto& [op, count] : sorted) section.rows.emplace_back(op, std::to_string(count));
  return section;
}

OverviewSection weights(const Model& model) {
  std::map<DType, std::pair<size_t, uint64_t>> totals;
  const auto add = [&](const Tensor* tensor) {
    if (!tensor) return;
    ++totals[tensor->dtype()].first;
    totals[tensor->dtype()].second += tensor->byte_size();
  };
  for (const Graph* graph : all_graphs(model)) {
    for (const Value* value : graph->initializers())
      add(value->initializer() ? value->initializer() : &value->sparse_initializer()->values);
    for (const Node* node : graph->nodes())
      if (node->is("Constant")) add(node->find<Tensor>("value"));
  }
  OverviewSection section{"weights", {}};
  for (const auto& [dtype, total] : totals)
    section.rows.emplace_back(to_string(dtype),
                              text("{} in {} tensor{}", format_bytes(total.second), total.first,
                                   total.first == 1 ? "" : "s"));
  const size_t files = model.data_files.size();
  section.rows.emplace_back(
      "stored", files == 0 ? "inline" : text("in {} data file{}", files, files == 1 ? "" : "s"));
  return section;
}

OverviewSection assumptions(const Model& model) {
  OverviewSection section{"assumptions", {}};
  for (const SurgeonReport& surgeon : recorded_assumptions(model))
    for (const Remark& remark : surgeon.remarks)
      section.rows.emplace_back(printable(remark.code), printable(remark.message));
  return section;
}

Overview package_overview(const Package& package) {
  std::optional<GenaiConfig> genai;
  if (package.files().contains(GenaiConfig::kFileName))
    genai.emplace(package.root() / GenaiConfig::kFileName);
  const Component* decoder = package.decoder(genai ? genai->decoder_file() : "");
  OverviewSection components{"components", {}};
  for (const Component& component : package.components())
    components.rows.emplace_back(
        printable(component.name),
        printable(component.file) + (&component == decoder ? ", the decoder" : ""));
  OverviewSection files{"files", {}};
  for (const std::string& file : package.files())
    files.rows.emplace_back(printable(file),
                            format_bytes(std::filesystem::file_size(package.root() / file)));
  OverviewSection settings{GenaiConfig::kFileName, {}};
  if (genai) settings.rows = genai->settings();
  return {components, files, settings};
}

}  // namespace

Overview overview_of(const Model& model) {
  return {general(model),   inputs(model.graph()), outputs(model.graph()),
          operators(model), weights(model),        assumptions(model)};
}

Overviews overviews_of(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return {{"", overview_of(*read_model(path.string()))}};
  const Package package(path);
  Overviews overviews = {{"", package_overview(package)}};
  for (const Component& component : package.components())
    overviews[component.name] =
        overview_of(*read_model((package.root() / component.file).string()));
  return overviews;
}

// A component that only one package has shows among the differences of the packages themselves.
Overviews differences(const Overviews& before, const Overviews& after) {
  if ((before.size() == 1) != (after.size() == 1))
    throw UsageError("a package can only be compared with a package",
                     "name one of its .onnx files instead");
  Overviews result;
  for (const auto& [name, overview] : before)
    if (after.contains(name)) result[name] = differences(overview, after.at(name));
  return result;
}

Overview differences(const Overview& before, const Overview& after) {
  Overview result;
  for (size_t i = 0; i < before.size(); ++i) {
    OverviewSection& section = result.emplace_back(OverviewSection{before[i].title, {}});
    const std::string none = section.title == "operators" ? "0" : "none";
    std::map<std::string, std::string> unmatched(after[i].rows.begin(), after[i].rows.end());
    for (const auto& [name, was] : before[i].rows) {
      const auto now = unmatched.extract(name);
      if (!now || now.mapped() != was)
        section.rows.emplace_back(name, text("{} -> {}", was, now ? now.mapped() : none));
    }
    for (const auto& [name, now] : after[i].rows)
      if (unmatched.contains(name)) section.rows.emplace_back(name, text("{} -> {}", none, now));
  }
  return result;
}

}  // namespace graft
