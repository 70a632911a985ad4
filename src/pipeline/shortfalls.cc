#include "pipeline/shortfalls.h"

#include <algorithm>
#include <map>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "pipeline/attention_count.h"
#include "pipeline/profiles.h"

namespace graft {
namespace {

const SurgeonTraits& traits_of(const SurgeonReport& surgeon, const Registry& registry) {
  return registry.find(surgeon.name).traits;
}

// What the surgeons that deal with attention did, and what they declined of their own work.
struct AttentionWork {
  bool was_to_fuse = false;
  size_t applied = 0;
  /// At attentions that are spelled out, and at those that are one operator.
  SurgeonReport at_spelled;
  SurgeonReport at_operators;
};

AttentionWork attention_work(const ModelReport& report, const Registry& registry) {
  AttentionWork work;
  for (const SurgeonReport& surgeon : report.surgeons) {
    const SurgeonTraits& traits = traits_of(surgeon, registry);
    if (traits.attention == AttentionRole::none) continue;
    work.was_to_fuse = work.was_to_fuse || traits.attention == AttentionRole::fuses_cache;
    work.applied += surgeon.applied;
    for (const Decline& decline : surgeon.declines) {
      if (std::ranges::count(traits.out_of_scope, decline.code) > 0) continue;
      SurgeonReport& cause =
          decline.op.ends_with("Attention") ? work.at_operators : work.at_spelled;
      if (cause.name.empty()) cause.name = surgeon.name;
      if (cause.name == surgeon.name) cause.declines.push_back(decline);
    }
  }
  return work;
}

// Without a cache, one operator is all the fusion that there is to do.
void warn_of_attention(const Target& target, const Registry& registry, const Model& model,
                       ModelReport& report) {
  const AttentionWork work = attention_work(report, registry);
  if (!work.was_to_fuse) return;
  const AttentionCount count = count_attentions(model);
  const auto warn = [&](const std::string& shortfall, const SurgeonReport& cause) {
    report.warnings.push_back(text("the {} profile {}: {}", target.provider, shortfall,
                                   cause.declines.empty()
                                       ? "the form is not one that graft recognises"
                                       : describe_declines(cause)));
  };
  const std::string none = "fused no attention";
  if (count.spelled_out > 0)
    warn(count.fused == 0
             ? none
             : text("left {} of {} attentions unfused", count.spelled_out, count.total()),
         work.at_spelled);
  if (const size_t missed = work.at_operators.declines.size(); missed > 0)
    warn(work.applied == 0 && missed == count.total()
             ? none
             : text("did not make GroupQueryAttention of {} of {} attentions", missed,
                    count.total()),
         work.at_operators);
}

std::string why_left(OpId op, const ModelReport& report, const Registry& registry) {
  if (op == OpId("Range"))
    return "one that depends only on sizes becomes a constant once --fixed_param_dict fixes them";
  for (const SurgeonReport& surgeon : report.surgeons) {
    if (traits_of(surgeon, registry).attention == AttentionRole::raises) continue;
    SurgeonReport at_op{surgeon.name};
    std::ranges::copy_if(surgeon.declines, std::back_inserter(at_op.declines),
                         [&](const Decline& decline) { return decline.op == to_string(op); });
    if (!at_op.declines.empty()) return describe_declines(at_op);
  }
  return op.domain.empty() ? "no step of the profile could lower it"
                           : "no step of the profile lowers it; try --onnx_standard on the input";
}

// The analysis is asked only if the type occurs at all.
bool multiplies_in_bfloat16(const Model& model) {
  const Graph& graph = model.graph();
  const auto is_declared = [](const Value* value) {
    const Tensor* weights = value->initializer();
    return (weights ? weights->dtype() : value->declared.type.dtype) == DType::bfloat16;
  };
  if (std::ranges::none_of(graph.inputs(), is_declared) &&
      std::ranges::none_of(graph.initializers(), is_declared))
    return false;
  Analysis analysis(model);
  return std::ranges::any_of(graph.nodes(), [&](const Node* node) {
    return node->is("MatMul") && analysis.dtype(node->input(1)) == DType::bfloat16;
  });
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
  warn_of_attention(target, registry, model, report);
  if (target.provider == "cpu" && multiplies_in_bfloat16(model))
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
