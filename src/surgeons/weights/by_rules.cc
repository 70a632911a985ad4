#include "surgeons/weights/by_rules.h"

#include <algorithm>

#include "base/strings.h"
#include "graft/text.h"
#include "graft/walk.h"
#include "ir/copy.h"
#include "ops/runtime_ops.h"
#include "rewrite/engine.h"
#include "surgeons/weights/calibration.h"
#include "surgeons/weights/experts.h"
#include "surgeons/weights/format_rules.h"
#include "surgeons/weights/formats.h"
#include "surgeons/weights/sensitivity.h"

namespace graft::weights {
namespace {

// A misspelt name would leave a weight in the wrong format.
void check_rule_names(Rewriter& rewriter, const std::vector<FormatRule>& rules) {
  std::vector<std::string> names;
  for (const Node* node : rewritable_nodes(rewriter.model())) {
    if (!node->is("MatMul") && !node->is("Gemm") && !node->is("Gather") && !node->is("Transpose"))
      continue;
    names.push_back(label(*node));
    for (const Value* input : node->inputs())
      if (input) names.push_back(input->name);
  }
  const auto is_there = [&](const std::string& pattern) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return matches_wildcards(pattern, name); });
  };
  for (const FormatRule& rule : rules) {
    if (rule.names.empty() || std::ranges::any_of(rule.names, is_there)) continue;
    const std::string problem = text("no weight or node is called {}", quote(rule.names.front()));
    if (rule.is_required) throw Error(problem, "graft inspect lists the model's weights");
    rewriter.warn(problem);
  }
}

BlockFormat format_in(const Settings& settings) {
  return {settings.bits, settings.block_size.value_or(BlockFormat().block_size),
          settings.symmetric};
}

class RuledQuantizer {
 public:
  RuledQuantizer(Rewriter& rewriter, const std::function<void(Rewriter&)>& quantize)
      : rewriter_(rewriter),
        quantize_(quantize),
        settings_(rewriter),
        rules_(read_format_rules(rewriter.options().get<std::string>("formats"))) {}

  void run() {
    if (settings_.max_size) throw UsageError("give either formats or max_size, not both");
    if (rewriter_.options().get<std::string>("dynamic") != "never")
      throw UsageError("give either formats or dynamic, not both");
    check_rule_names(rewriter_, rules_);
    const std::vector<Weight> weights = find_weights(rewriter_, settings_);
    std::vector<std::vector<Places>> places = places_of(rewriter_.analysis(), weights);
    mark_sensitive(weights, places);
    for (size_t i = 0; i < weights.size(); ++i) add_parts(weights[i], places[i]);
    const std::vector<Rounded> rounded = round();
    for (size_t i = 0; i < parts_.size(); ++i)
      replace_readers(rewriter_, settings_, parts_[i].weight, rounded[i]);
    round_experts();
    if (shrunk_ > 0)
      rewriter_.warn(
          text("{} weights got smaller blocks than were asked for, as the target needs "
               "whole blocks in each row",
               shrunk_));
  }

 private:
  // A weight with those of its readers that get one format.
  struct Part {
    Weight weight;
    BlockFormat format;
    bool is_calibrated;
  };

  // Its samples take long to make, so there is only one, and `measured_` says what it works on.
  Calibration& calibration_of(std::vector<Weight> weights) {
    measured_ = std::move(weights);
    if (calibration_) return *calibration_;
    const std::unique_ptr<Model> stand_in = copy_of(rewriter_.model());
    Engine engine(*stand_in, {});
    engine.run({.run = quantize_}, Options("", with_rule_options(option_specs()), {}));
    engine.finish();
    return calibration_.emplace(rewriter_, settings_, measured_, *stand_in);
  }

  void mark_sensitive(const std::vector<Weight>& weights,
                      std::vector<std::vector<Places>>& places) {
    const auto* share = rewriter_.options().find<double>("sensitive_share");
    if (!share || rewriter_.exact()) return;
    const FormatChoice fine = choice_for(rules_, {Place::inner, Place::sensitive}, nullptr);
    const Sensitivity sensitivity = {
        .measure = rewriter_.options().get<std::string>("sensitive_by"),
        .share = *share,
        .coarse = format_in(settings_),
        .fine = format_in(fine.over(settings_)),
        .probe = [&](const std::vector<const BlockMatrix*>& matrices) {
          return calibration_of(weights).losses_with(matrices);
        }};
    sensitivity.mark(weights, places);
  }

  void add_parts(const Weight& weight, const std::vector<Places>& places) {
    std::vector<std::pair<FormatChoice, Weight>> parts;
    for (size_t i = 0; i < places.size(); ++i) {
      const FormatChoice choice = choice_for(rules_, places[i], &weight);
      auto same = std::ranges::find(parts, choice, &std::pair<FormatChoice, Weight>::first);
      if (same == parts.end()) {
        same = parts.insert(same, {choice, weight});
        same->second.readers.clear();
      }
      same->second.readers.push_back(weight.readers[i]);
    }
    for (auto& [choice, part] : parts) add_part(std::move(part), choice);
  }

  void add_part(Weight weight, const FormatChoice& choice) {
    if (choice.quantize == false)
      return weight.decline(rewriter_, Outcome::declined("excluded", "a rule leaves it as it is"));
    Settings own = choice.over(settings_);
    const int64_t asked = own.block_size.value_or(0);
    for (int64_t size = asked; size >= 16 && !own.kernels.partial_blocks; size /= 2) {
      if (weight.columns() % size != 0) continue;
      own.block_size = size;
      break;
    }
    BlockFormat format;
    if (const Outcome outcome = choose_format(weight, own, format); !outcome)
      return weight.decline(rewriter_, outcome);
    if (format.block_size < asked) ++shrunk_;
    const bool is_calibrated = own.calibrates && !rewriter_.exact() && weight.is_multiplied() &&
                               Calibration::can_probe(weight);
    parts_.push_back({std::move(weight), format, is_calibrated});
  }

  std::vector<Rounded> round() {
    std::vector<Weight> calibrated;
    std::vector<std::vector<BlockFormat>> formats;
    for (const Part& part : parts_) {
      if (!part.is_calibrated) continue;
      calibrated.push_back(part.weight);
      formats.push_back({part.format});
    }
    std::vector<std::vector<Rounded>> forms;
    if (!calibrated.empty()) forms = calibration_of(std::move(calibrated)).round(formats);
    std::vector<Rounded> all;
    auto next = forms.begin();
    for (const auto& [weight, format, is_calibrated] : parts_)
      all.push_back(is_calibrated ? (next++)->front()
                                  : Rounded{round_to_blocks(weight.matrix, format,
                                                            weight.scale_type, weight.name)});
    return all;
  }

  void round_experts() {
    const FormatChoice choice = choice_for(rules_, {Place::expert}, nullptr);
    if (choice.quantize == false) return;
    Settings own = choice.over(settings_);
    size_t layers = 0;
    for (const Node* node : rewritable_nodes(rewriter_.model())) {
      if (!node->is(moe::kOp) || !own.block_size) continue;
      Ints widths;
      for (const size_t layer : {size_t{0}, size_t{1}})
        if (const Tensor* stack =
                rewriter_.analysis().constant(node->input(moe::kLayers[layer].weights));
            stack && stack->shape().size() == 3)
          widths.push_back(stack->shape()[2]);
      if (widths.empty()) continue;
      layers += widths.size();
      const bool has_zero_points = !own.symmetric && own.kernels.expert_zero_points;
      if (const int64_t size =
              expert_block_size(own.provider, own.bits, *own.block_size, widths, has_zero_points))
        own.block_size = size;
    }
    if (own.block_size != choice.over(settings_).block_size) shrunk_ += layers;
    quantize_experts(rewriter_, own);
  }

  Rewriter& rewriter_;
  const std::function<void(Rewriter&)>& quantize_;
  const Settings settings_;
  const std::vector<FormatRule> rules_;
  std::vector<Part> parts_;
  size_t shrunk_ = 0;
  std::vector<Weight> measured_;
  std::optional<Calibration> calibration_;
};

}  // namespace

std::vector<OptionSpec> with_rule_options(std::vector<OptionSpec> specs) {
  const auto check_share = [](const OptionValue& value) {
    if (const double share = std::get<double>(value); !(share > 0 && share < 1))
      throw UsageError("it must be between 0 and 1");
  };
  specs.push_back(
      {.name = "formats",
       .type = OptionType::json,
       .help = R"(Rules that give weights their formats: [{"is": ["head"], "bits": 8}].)",
       .validate = [](const OptionValue& value) {
         read_format_rules(std::get<std::string>(value));
       }});
  specs.push_back({.name = "sensitive_share",
                   .type = OptionType::real,
                   .help = "The share of all numbers that count as sensitive in formats.",
                   .validate = check_share});
  specs.push_back({"sensitive_by", OptionType::string, "snr", "What finds those weights.",
                   Sensitivity::measures()});
  return specs;
}

bool has_format_rules(const Options& options) {
  const bool has_rules = options.find<std::string>("formats") != nullptr;
  if (!has_rules && options.find<double>("sensitive_share"))
    throw UsageError("sensitive_share needs formats",
                     R"(add formats=[{"is": ["sensitive"], "bits": 8}])");
  return has_rules;
}

void quantize_by_rules(Rewriter& rewriter, const std::function<void(Rewriter&)>& quantize) {
  RuledQuantizer(rewriter, quantize).run();
}

}  // namespace graft::weights
