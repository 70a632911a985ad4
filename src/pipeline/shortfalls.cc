#include "pipeline/shortfalls.h"

#include <algorithm>
#include <map>

#include "graft/surgeon.h"
#include "graft/text.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "pipeline/profiles.h"

namespace graft {
namespace {

// Exporters put a cast, a guard against NaN or dropout between the weights and their product.
bool feeds_product(const Value* weights, int steps_left) {
  return weights && std::ranges::any_of(weights->uses(), [&](const Use& use) {
           const Node& reader = *use.node;
           return reader.is("MatMul") || reader.is("Einsum") ||
                  (steps_left > 0 && feeds_product(reader.output(), steps_left - 1));
         });
}

bool is_spelled_out_attention(const Node* node) {
  return node->is("Softmax") && feeds_product(node->output(), 3);
}

bool is_attention(const Node* node) {
  return node->op_type == "Attention" || node->is(mha::kOp) || is_spelled_out_attention(node);
}

bool has_node(const Model& model, bool (*is_wanted)(const Node*)) {
  return std::ranges::any_of(all_graphs(model), [&](const Graph* graph) {
    return std::ranges::any_of(graph->nodes(), is_wanted);
  });
}

const SurgeonTraits& traits_of(const SurgeonReport& surgeon, const Registry& registry) {
  return registry.find(surgeon.name).traits;
}

// The reports of the surgeons that were to deal with attention.
struct AttentionReports {
  std::vector<const SurgeonReport*> raising;
  std::vector<const SurgeonReport*> fusing;
};

AttentionReports attention_reports(const ModelReport& report, const Registry& registry) {
  AttentionReports found;
  for (const SurgeonReport& surgeon : report.surgeons) {
    const AttentionRole role = traits_of(surgeon, registry).attention;
    if (role == AttentionRole::raises) found.raising.push_back(&surgeon);
    if (role == AttentionRole::fuses_cache) found.fusing.push_back(&surgeon);
  }
  return found;
}

// Without a cache, raising is all the fusion that there is to do.
bool raised_an_encoder(const Model& model, const AttentionReports& reports,
                       const Registry& registry) {
  for (const SurgeonReport* surgeon : reports.fusing)
    for (const Decline& decline : surgeon->declines)
      if (std::ranges::count(traits_of(*surgeon, registry).out_of_scope, decline.code) == 0)
        return false;
  return std::ranges::any_of(reports.raising,
                             [](const SurgeonReport* surgeon) { return surgeon->applied > 0; }) &&
         !has_node(model, is_spelled_out_attention);
}

std::string why_unfused(const AttentionReports& reports) {
  for (const auto* surgeons : {&reports.fusing, &reports.raising})
    for (const SurgeonReport* surgeon : *surgeons)
      if (!surgeon->declines.empty()) return describe_declines(*surgeon);
  return "the model's attention is in no form that graft recognises";
}

std::string why_left(OpId op, const ModelReport& report, const Registry& registry) {
  if (op == OpId("Range"))
    return "fix the model's sizes with --fixed_param_dict, and they become constants";
  for (const SurgeonReport& surgeon : report.surgeons) {
    if (traits_of(surgeon, registry).attention == AttentionRole::raises) continue;
    SurgeonReport at_op{surgeon.name};
    std::ranges::copy_if(surgeon.declines, std::back_inserter(at_op.declines),
                         [&](const Decline& decline) { return decline.op == to_string(op); });
    if (!at_op.declines.empty()) return describe_declines(at_op);
  }
  return "no step of the profile lowers it, but --onnx_standard on the input does";
}

}  // namespace

std::string describe_declines(const SurgeonReport& report) {
  std::map<std::string, size_t> counts;
  for (const Decline& decline : report.declines) ++counts[decline.code];
  const Decline& example = *std::ranges::max_element(
      report.declines, {}, [&](const Decline& decline) { return counts[decline.code]; });
  const size_t others = counts[example.code] - 1;
  return text("{} declined {}{} [{}]: {}", report.name, quote(example.site),
              others > 0 ? text(" and {} more", others) : "", example.code, example.message);
}

void warn_of_shortfalls(const Target& target, const Registry& registry, const Model& model,
                        ModelReport& report) {
  const auto& left = report.operators_after;
  const AttentionReports attention = attention_reports(report, registry);
  if (!attention.fusing.empty() && !left.contains(to_string(gqa::kOp)) &&
      has_node(model, is_attention) && !raised_an_encoder(model, attention, registry))
    report.warnings.push_back(
        text("the {} profile fused no attention: {}", target.provider, why_unfused(attention)));
  const auto is_bfloat16 = [](const Declaration& output) {
    return output.type.dtype == DType::bfloat16;
  };
  if (target.provider == "cpu" && left.contains("MatMul") &&
      std::ranges::any_of(model.graph().output_declarations, is_bfloat16))
    report.warnings.emplace_back(
        "the model is bfloat16, in which ONNX Runtime's CPU provider lacks kernels; export it in "
        "float32, as graft capture does with --precision fp32");
  for (const OpId op : target.lacks)
    if (const auto found = left.find(to_string(op)); found != left.end())
      report.warnings.push_back(text("{} has no {}, and {} {} left: {}", target.provider, op,
                                     found->second, found->second == 1 ? "is" : "are",
                                     why_left(op, report, registry)));
}

}  // namespace graft
