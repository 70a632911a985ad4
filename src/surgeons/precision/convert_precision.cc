#include <algorithm>
#include <set>

#include "graft/questions.h"
#include "ir/walk.h"
#include "measure/magnitudes.h"
#include "ops/type_variables.h"
#include "platform/file.h"
#include "rewrite/interface.h"
#include "surgeons/precision/explanations.h"
#include "surgeons/precision/name_patterns.h"
#include "surgeons/precision/type_plan.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

using namespace precision;
using Strings = std::vector<std::string>;

DType dtype_asked_for(const Options& options) {
  const auto& name = options.get<std::string>("to");
  return name == "fp16" ? DType::float16 : name == "bf16" ? DType::bfloat16 : DType::float32;
}

void require_opset(const Model& model, DType to) {
  constexpr int64_t kFirstWithBfloat16 = 13;
  const int64_t opset = model.opsets.version();
  if (to == DType::bfloat16 && opset != 0 && opset < kFirstWithBfloat16)
    throw Error(text("the model uses opset {}, and bfloat16 needs {}", opset, kFirstWithBfloat16),
                "convert the model to a newer opset first");
}

// The options that name parts of the model.
class Selection {
 public:
  explicit Selection(const Options& options)
      : names_(options.find<Strings>("exclude")),
        operators_(options.find<Strings>("exclude_ops")),
        only_names_(options.find<Strings>("only")),
        only_operators_(options.find<Strings>("only_ops")),
        ports_(options.find<Strings>("also_convert")),
        kept_ports_(options.find<Strings>("keep_io")),
        has_only_names_(options.find<Strings>("only") != nullptr),
        has_only_operators_(options.find<Strings>("only_ops") != nullptr),
        converts_all_(options.get<std::string>("convert_io") == "all") {}

  bool excludes(const Step& step) {
    bool any = false;
    if (step.node && has_only_names_) any |= !only_names_.match(step.node->name);
    if (step.node && has_only_operators_) any |= !only_operators_.match(step.node->op_type);
    for (const Read& read : step.reads)
      if (stored_tensor(read.source)) any |= names_.match(read.source->name);
    for (const Node* node = step.node; node; node = node->graph().parent()) {
      any |= names_.match(node->name);
      any |= operators_.match(node->op_type);
      for (size_t slot = 0; slot < node->output_count(); ++slot)
        if (node->output(slot)) any |= names_.match(node->output(slot)->name);
    }
    return any;
  }

  bool converts(const Value* port) {
    const bool is_kept = kept_ports_.match(port->name);
    return (ports_.match(port->name) || converts_all_) && !is_kept;
  }

  // Not an error, since the models of a package all get the same options.
  void warn_of_unmatched(Rewriter& rewriter) const {
    for (const auto& [option, patterns] : {std::pair("exclude", &names_),
                                           {"exclude_ops", &operators_},
                                           {"only", &only_names_},
                                           {"only_ops", &only_operators_},
                                           {"also_convert", &ports_},
                                           {"keep_io", &kept_ports_}})
      if (const Strings left = patterns->unmatched(); !left.empty())
        rewriter.warn(
            text("{} names {}, which matches nothing that holds floats", option, some_names(left)));
  }

 private:
  NamePatterns names_;
  NamePatterns operators_;
  NamePatterns only_names_;
  NamePatterns only_operators_;
  NamePatterns ports_;
  NamePatterns kept_ports_;
  bool has_only_names_;
  bool has_only_operators_;
  bool converts_all_;
};

// Whether the body is written for one float type, and not for whichever it is called with.
bool names_a_float_type(const Function& function) {
  for (const Graph* graph : graphs_under(std::as_const(*function.body))) {
    for (const Node* node : graph->nodes()) {
      if (node->is("Cast") && is_working_float(static_cast<DType>(node->int_or("to", 0))))
        return true;
      const auto tensor =
          node->is("Constant") && node->output() ? stored_tensor(node->output()) : std::nullopt;
      if (tensor && is_working_float(tensor->dtype()) &&
          std::ranges::any_of(node->output()->uses(),
                              [](const Use& use) { return !use.node->is("CastLike"); }))
        return true;
    }
  }
  return false;
}

// A function may stand in for one of ONNX Runtime's kernels. One that would now be wrong has to go.
void drop_outdated_stand_ins(Edit& edit, const TypePlan& plan) {
  for (const auto& function : edit.graph().model().functions) {
    const auto calls_it = [&](const Step* step) {
      return step->is(OpId(function->name, function->domain));
    };
    if (std::ranges::any_of(plan.changed_steps, calls_it) && names_a_float_type(*function))
      edit.remove_function(*function);
  }
}

void state_the_changes(Edit& edit, const Wishes& wishes, const TypePlan& plan) {
  if (plan.retyping.count == 0) return;
  if (wishes.to != DType::float32)
    edit.approximate("precision", plan.computes_in_new_type
                                      ? text("weights and results are rounded to {}", wishes.to)
                                      : text("weights are rounded to {}", wishes.to));
  if (!plan.converted_ports.empty())
    require_of_callers(edit, text("callers feed or receive {} as {}",
                                  some_names(plan.converted_ports), wishes.to));
}

KnownRanges ranges_of(Rewriter& rewriter, const AttentionPorts& ports, DType to) {
  // Other inputs than the feeds will give somewhat larger numbers.
  constexpr double kHeadroom = 2;
  KnownRanges ranges{.masks = ports.masks};
  const auto* feeds = rewriter.options().find<Strings>("feeds");
  if (!feeds || feeds->empty()) return ranges;
  ranges.measured = measure::largest_magnitudes(rewriter.analysis(), *feeds, [&](double share) {
    rewriter.report_progress("looking for overflows", share);
  });
  ranges.measured_limit = largest_finite(to) / kHeadroom;
  return ranges;
}

void check_files(const OptionValue& paths) {
  for (const std::string& path : std::get<Strings>(paths)) std::ignore = File(path);
}

Retyping plan_conversion(Rewriter& rewriter, Edit& edit) {
  const Options& options = rewriter.options();
  Selection selection(options);
  const Wishes wishes = {
      .to = dtype_asked_for(options),
      .provider = rewriter.provider(),
      .weights_only = options.get<bool>("weights_only"),
      .keeps_mixed = options.get<bool>("keep_mixed"),
      .converts_caches = options.get<std::string>("convert_io") != "none",
      .is_excluded = [&](const Step& step) { return selection.excludes(step); },
      .converts_port = [&](const Value* port) { return selection.converts(port); }};
  require_opset(rewriter.model(), wishes.to);

  const FloatFlow flow(rewriter.analysis());
  const auto* from = options.find<std::vector<DType>>("from");
  if (from && std::ranges::count(*from, working_type(flow)) == 0) return {};
  const AttentionPorts ports = find_attention_ports(flow);
  const Hazards hazards =
      wishes.to == DType::float32
          ? Hazards{std::vector<Cause>(flow.steps().size())}
          : find_hazards(flow, wishes.to, ranges_of(rewriter, ports, wishes.to));
  TypePlan plan = plan_types(flow, ports, hazards, wishes);

  explain_plan(rewriter, flow, wishes, plan);
  selection.warn_of_unmatched(rewriter);
  state_the_changes(edit, wishes, plan);
  drop_outdated_stand_ins(edit, plan);
  return std::move(plan.retyping);
}

}  // namespace

Surgeon convert_precision() {
  return {
      .name = "ConvertPrecision",
      .summary =
          "Converts weights and arithmetic to float16, bfloat16 or float32, but for the parts that "
          "16 bits would break.",
      .options = {{"to", OptionType::string, "fp16", "The new type.", {"fp16", "bf16", "fp32"}},
                  {"from", OptionType::dtypes, "",
                   "Leaves the model alone unless it computes most of its products in one of these "
                   "types."},
                  {.name = "feeds",
                   .type = OptionType::strings,
                   .help = "Files of real inputs, as .npz. What overflows on them keeps its type.",
                   .validate = check_files},
                  {"convert_io",
                   OptionType::string,
                   "caches",
                   "Which inputs and outputs get the new type. The others keep theirs.",
                   {"caches", "all", "none"}},
                  {"also_convert", OptionType::strings, "",
                   "Further inputs and outputs that get the new type. * stands for any text."},
                  {"exclude", OptionType::strings, "",
                   "Nodes that keep their type, by their name or that of an output or a weight. * "
                   "stands for any text."},
                  {"exclude_ops", OptionType::strings, "", "Operators that keep their type."},
                  {"weights_only", OptionType::boolean, "false",
                   "Stores the weights in the new type, and computes as before."},
                  {"keep_mixed", OptionType::boolean, "true",
                   "In a model that mostly computes in 16 bits, leaves what it has in float32."},
                  {"only", OptionType::strings, "",
                   "Converts only the nodes of these names. * stands for any text."},
                  {"only_ops", OptionType::strings, "", "Converts only these operators."},
                  {"keep_io", OptionType::strings, "",
                   "Inputs and outputs that also_convert and convert_io=all leave out."}},
      .declines = decline_codes(),
      .run =
          [](Rewriter& rewriter) {
            retype_model(rewriter, [&](Edit& edit) { return plan_conversion(rewriter, edit); });
          },
      .traits = {.follows_accelerator = true}};
}

}  // namespace graft::surgeons
