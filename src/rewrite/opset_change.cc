#include "rewrite/opset_change.h"

#include <algorithm>
#include <map>

#include "ir/walk.h"
#include "ops/schema_version.h"
#include "rewrite/changes.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

constexpr int64_t kIrWithConstants = 4, kIrWithSparse = 6, kIrWithFunctions = 8,
                  kIrWithOverloads = 10;

// The version for the last threshold that `key` reaches.
template <class Key, size_t N>
int64_t ir_version_for(Key key, const std::pair<Key, int64_t> (&thresholds)[N]) {
  int64_t version = kIrWithConstants;
  for (const auto& [first, since] : thresholds)
    if (key >= first) version = since;
  return version;
}

int64_t ir_version_of_opset(int64_t opset) {
  return ir_version_for<int64_t>(opset, {{10, 5},
                                         {11, 6},
                                         {12, 7},
                                         {15, 8},
                                         {19, 9},
                                         {21, 10},
                                         {23, 11},
                                         {24, 12},
                                         {25, 13},
                                         {28, 14}});
}

int64_t ir_version_of_dtype(DType dtype) {
  return ir_version_for<DType>(dtype, {{DType::float8e4m3fn, 9},
                                       {DType::uint4, 10},
                                       {DType::float4e2m1, 11},
                                       {DType::float8e8m0, 12},
                                       {DType::uint2, 13},
                                       {DType::float6e2m3, 14}});
}

int64_t ir_version_needed_by(const Model& model) {
  int64_t version = kIrWithConstants;
  const auto need = [&](int64_t least) { version = std::max(version, least); };
  for (const auto& function : model.functions)
    need(function->overload.empty() ? kIrWithFunctions + (function->defaults.empty() ? 0 : 1)
                                    : kIrWithOverloads);
  for (const Graph* graph : all_graphs(model)) {
    for (const Declaration& output : graph->output_declarations)
      need(ir_version_of_dtype(output.type.dtype));
    for (const Value* value : values_of(*graph)) {
      const Tensor* stored = value->initializer();
      need(ir_version_of_dtype(stored ? stored->dtype() : value->declared.type.dtype));
      if (value->sparse_initializer()) need(kIrWithSparse);
    }
  }
  return version;
}

void set_version(Opsets& opsets, int64_t from, int64_t to) {
  for (Opsets::Import& import : opsets.imports)
    if ((import.domain.empty() || import.domain == "ai.onnx") && import.version == from)
      import.version = to;
}

std::vector<const Node*> redefined_nodes(const Model& model, int64_t from, int64_t to) {
  const Opsets before{{{"", from}}}, after{{{"", to}}};
  std::map<std::string_view, bool> is_redefined;
  std::vector<const Node*> nodes = nodes_under_opset(model, from);
  std::erase_if(nodes, [&](const Node* node) {
    const auto [entry, is_new] = is_redefined.try_emplace(node->op_type);
    if (is_new)
      entry->second =
          definition_version(node->op(), before) != definition_version(node->op(), after);
    return !entry->second;
  });
  return nodes;
}

void run_and_report(Engine& engine, Rewriter& outer, const std::function<void(Rewriter&)>& work) {
  const Surgeon surgeon = {.name = "the change of opset", .run = work};
  const SurgeonReport report = engine.run(surgeon, Options(surgeon.name, {}, {}));
  for (const Remark& remark : report.remarks) outer.remark(remark);
  outer.changed(report.applied);
}

}  // namespace

std::vector<const Node*> nodes_under_opset(const Model& model, int64_t opset) {
  std::vector<const Node*> nodes;
  for (const Graph* graph : all_graphs(model))
    if (graph->opsets().version() == opset)
      for (const Node* node : graph->nodes())
        if (node->op().domain.empty()) nodes.push_back(node);
  return nodes;
}

void change_opset(Rewriter& rewriter, int64_t from, int64_t to,
                  const std::function<void(Rewriter&, const Node&)>& respell) {
  Model& model = rewriter.model();
  const std::vector<const Node*> nodes = redefined_nodes(model, from, to);
  Engine engine(model, {.exact = rewriter.exact()});
  // In an older opset the analysis would misread a node, so it waits until that is converted.
  if (from >= kOldestKnownOpset)
    for (const Node* node : nodes)
      for (size_t slot = 0; slot < node->output_count(); ++slot)
        engine.analysis().facts(node->output(slot));
  set_version(model.opsets, from, to);
  for (const auto& function : model.functions) set_version(function->opsets, from, to);

  run_and_report(engine, rewriter, [&](Rewriter& inner) {
    for (const Node* node : nodes)
      if (node->is_linked()) respell(inner, *node);
  });
}

void run_for_no_provider(Rewriter& rewriter, const std::function<void(Rewriter&)>& work) {
  Engine engine(rewriter.model(), {.exact = rewriter.exact()});
  run_and_report(engine, rewriter, work);
}

void make_heir(const Node& staged, const Node& replaced) {
  writable(&staged)->name = replaced.name;
  writable(&staged)->carried = replaced.carried;
}

void leave_early_ir(Rewriter& rewriter) {
  Model& model = rewriter.model();
  if (model.ir_version >= kIrWithConstants) return;
  model.ir_version = kIrWithConstants;
  size_t frozen = 0;
  for (Value* input : std::vector(model.graph().inputs())) {
    if (!input->initializer()) continue;
    model.graph().remove_input(input);
    ++frozen;
  }
  rewriter.changed(frozen);
}

void settle_versions(Rewriter& rewriter, int64_t opset, bool only_raise) {
  Model& model = rewriter.model();
  if (model.opsets.version() == 0) model.opsets.imports.push_back({"", opset});
  const int64_t kept =
      only_raise ? model.ir_version : std::min(model.ir_version, ir_version_needed_by(model));
  model.ir_version = std::max(kept, ir_version_of_opset(opset));
  rewriter.changed(1);
}

}  // namespace graft
