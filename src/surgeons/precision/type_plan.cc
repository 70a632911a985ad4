#include "surgeons/precision/type_plan.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "graft/questions.h"
#include "ir/walk.h"
#include "ops/type_variables.h"

namespace graft::precision {
namespace {

constexpr DType kWide = DType::float32;
// For a step: each of its reads and results keeps the type that it has.
constexpr DType kAsItIs = DType::undefined;

bool does_the_work(const Step& step) {
  return multiplies_matrices(step) || step.is("Conv") || step.is("ConvTranspose") ||
         step.is(ms("MatMulNBits")) || attention_slots_of(step.node->op());
}

// If a step is wide only for one of these, its weights can still be stored in 16 bits.
bool minds_rounded_weights(Reason reason) {
  return reason != Reason::none && reason != Reason::no_kernel && reason != Reason::weights_only;
}

class TypePlanner {
 public:
  TypePlanner(const FloatFlow& flow, const AttentionPorts& ports, const Hazards& hazards,
              const Wishes& wishes)
      : flow_(flow),
        ports_(ports),
        hazards_(hazards),
        wishes_(wishes),
        to_(wishes.to),
        chosen_(flow.steps().size(), kAsItIs),
        demands_(flow.analysis().model().value_count()) {
    plan_.causes.resize(flow.steps().size());
  }

  TypePlan run() {
    const bool is_mixed = wishes_.keeps_mixed && to_ != kWide && working_type(flow_) != kWide;
    for (const Step& step : flow_.steps()) choose_for(step, is_mixed);
    choose_for_ports();
    if (to_ != kWide) widen_moves();
    list_results();
    choose_for_constants();
    list_reads();
    return std::move(plan_);
  }

 private:
  // What the readers of a value want.
  struct Demand {
    std::set<DType> dtypes;
    bool minds_rounding = false;
  };

  bool can_run(const Step& step, DType dtype) const {
    return std::ranges::count(step.permitted, dtype) > 0 &&
           provider_computes(wishes_.provider, *step.node, dtype);
  }

  Cause cause_against(const Step& step, bool is_mixed) const {
    if (step.kind == Step::Kind::unknown) return {Reason::unknown_operator};
    if (const Cause& hazard = hazards_.causes[flow_.index_of(step)]) return hazard;
    if (is_mixed && step.dtype == kWide) return {Reason::already_mixed};
    if (wishes_.weights_only) return {Reason::weights_only};
    // An operator that the provider lacks in every type is not this surgeon's concern.
    const bool is_permitted = std::ranges::count(step.permitted, to_) > 0;
    const bool runs_in_some =
        std::ranges::any_of(step.permitted, [&](DType dtype) { return can_run(step, dtype); });
    if (!is_permitted || (runs_in_some && !can_run(step, to_))) return {Reason::no_kernel};
    return {};
  }

  void choose_for(const Step& step, bool is_mixed) {
    const bool is_excluded = wishes_.is_excluded(step);
    if (step.dtype == to_) return;
    const size_t index = flow_.index_of(step);
    const Cause cause = plan_.causes[index] =
        is_excluded ? Cause{Reason::excluded} : cause_against(step, is_mixed);
    if (!cause) {
      chosen_[index] = to_;
    } else if (cause.reason != Reason::excluded && !wishes_.weights_only && can_run(step, kWide)) {
      chosen_[index] = kWide;
    }
  }

  DType dtype_for(const Step& step, DType present) const {
    const DType chosen = chosen_[flow_.index_of(step)];
    return chosen == kAsItIs ? present : chosen;
  }

  // The type that a value ends up with, as far as that is settled.
  DType dtype_after(const Value* value) const {
    if (const auto found = leaves_.find(value); found != leaves_.end()) return found->second;
    const Step* writer = flow_.writer_of(value);
    return writer ? dtype_for(*writer, flow_.dtype(value)) : flow_.dtype(value);
  }

  // A runtime takes one type for all caches, and gains only if attentions compute in it.
  bool converts_caches() const {
    const auto is_converted = [&](const Step* step) {
      return dtype_for(*step, step->dtype) == to_;
    };
    const auto is_too_large = [&](const Value* cache) {
      return hazards_.too_large.contains(cache);
    };
    return wishes_.converts_caches && std::ranges::any_of(ports_.attentions, is_converted) &&
           std::ranges::none_of(ports_.caches, is_too_large);
  }

  void choose_for_ports() {
    const bool with_caches = converts_caches();
    const auto dtype_of_port = [&](const Value* port, const Value* source, bool is_input) {
      const DType present = flow_.dtype(port);
      const bool is_cache = with_caches && ports_.caches.contains(source);
      if (!(wishes_.converts_port(port) || is_cache) || present == to_) return present;
      const bool would_break = !is_cache && (hazards_.too_large.contains(source) ||
                                             (is_input && hazards_.exact.contains(source)));
      (would_break ? plan_.kept_ports : plan_.converted_ports).push_back(port->name);
      return would_break ? present : to_;
    };
    for (const Value* input : flow_.main().inputs())
      if (is_working_float(flow_.dtype(input)) && !stored_tensor(input) &&
          !input->sparse_initializer())
        leaves_[input] = dtype_of_port(input, input, true);
    for (const Read& read : flow_.outputs()) {
      const Value* output = read.node->input(read.slot);
      const DType dtype = !output->is_input()        ? dtype_of_port(output, read.source, false)
                          : leaves_.contains(output) ? leaves_[output]
                                                     : read.dtype;
      outputs_.push_back(dtype);
      demand(read.source, dtype, dtype != to_);
    }
    for (const Read& read : flow_.fixed_reads()) demand(read.source, read.dtype, true);
    for (const Read& read : flow_.free_reads())
      if (hazards_.exact.contains(read.source)) demand(read.source, read.dtype, true);
  }

  void demand(const Value* value, DType dtype, bool minds_rounding) {
    Demand& demand = demands_[value->id()];
    demand.dtypes.insert(dtype);
    demand.minds_rounding = demand.minds_rounding || minds_rounding;
  }

  bool is_free_move(const Step& step) const {
    const size_t index = flow_.index_of(step);
    return step.moves() && chosen_[index] == to_ && can_run(step, kWide);
  }

  // Either a constant or no working float, and so to be had in any type at one cost.
  bool is_pliant(const Value* value) const {
    return flow_.analysis().constant(value) || !is_working_float(flow_.dtype(value));
  }

  // A move between wide steps stays wide, or there would be a cast on either side of it. First the
  // readers' wishes go back through the moves, and then those with a wide source follow them.
  void widen_moves() {
    std::vector<Demand> wished = demands_;
    for (const Step& step : std::views::reverse(flow_.steps())) {
      const Demand of_results = joint_demand(step, wished);
      for (const Read& read : step.reads) {
        Demand& wish = wished[read.source->id()];
        if (!is_free_move(step) || of_results.dtypes.empty()) {
          wish.dtypes.insert(dtype_for(step, read.dtype));
          wish.minds_rounding |= minds_rounded_weights(plan_.causes[flow_.index_of(step)].reason);
        } else {
          wish.dtypes.insert(of_results.dtypes.begin(), of_results.dtypes.end());
          wish.minds_rounding |= of_results.minds_rounding;
        }
      }
    }
    for (const Step& step : flow_.steps()) {
      if (!is_free_move(step)) continue;
      const Demand wish = joint_demand(step, wished);
      if (!wish.dtypes.contains(kWide) || !has_wide_source(step, wish)) continue;
      chosen_[flow_.index_of(step)] = kWide;
      if (wish.minds_rounding) minding_moves_.insert(&step);
    }
  }

  static Demand joint_demand(const Step& step, const std::vector<Demand>& demands) {
    Demand joint;
    for (const Value* result : step.results) {
      const Demand& each = demands[result->id()];
      joint.dtypes.insert(each.dtypes.begin(), each.dtypes.end());
      joint.minds_rounding |= each.minds_rounding;
    }
    return joint;
  }

  bool has_wide_source(const Step& step, const Demand& wish) const {
    if (std::ranges::any_of(step.reads, [&](const Read& read) {
          return !is_pliant(read.source) && dtype_after(read.source) == kWide;
        }))
      return true;
    // An embedding table is worth narrowing, whoever reads its rows.
    const auto is_table = [&](const Read& read) {
      const Tensor* tensor = flow_.analysis().constant(read.source);
      return step.is("Gather") && tensor && tensor->size() > kLargestCopiedConstant;
    };
    return wish.dtypes.size() == 1 && std::ranges::all_of(step.reads, [&](const Read& read) {
             return is_pliant(read.source) && !is_table(read);
           });
  }

  void list_results() {
    for (const Step& step : flow_.steps()) {
      const size_t index = flow_.index_of(step);
      const bool minds =
          minds_rounded_weights(plan_.causes[index].reason) || minding_moves_.contains(&step);
      for (const Read& read : step.reads) demand(read.source, dtype_for(step, read.dtype), minds);
      plan_.computes_in_new_type |= dtype_for(step, step.dtype) == to_;
      if (chosen_[index] == kAsItIs || chosen_[index] == step.dtype) continue;
      plan_.changed_steps.push_back(&step);
      ++plan_.retyping.count;
      for (const Value* result : step.results)
        plan_.retyping.values.emplace_back(result, chosen_[index]);
    }
  }

  DType dtype_of_constant(const Value* value, const Tensor& tensor) const {
    const Demand& demand = demands_[value->id()];
    const bool is_weight = tensor.size() > kLargestCopiedConstant;
    if (tensor.dtype() == to_ || (!is_weight && demand.dtypes.contains(tensor.dtype())))
      return tensor.dtype();
    if (hazards_.too_large.contains(value))
      return demand.dtypes.contains(kWide) ? kWide : tensor.dtype();
    if (is_weight && !demand.minds_rounding) return to_;
    if (demand.dtypes.size() == 1) return *demand.dtypes.begin();
    return demand.dtypes.contains(kWide) ? kWide : tensor.dtype();
  }

  void choose_for_constants() {
    for (const Graph* graph : graphs_under(flow_.main())) {
      for (const Value* value : values_of(*graph)) {
        const std::optional<Tensor> tensor = stored_tensor(value);
        if (tensor && is_working_float(tensor->dtype()) &&
            !(value->is_input() && value->is_output()))
          leaves_[value] = dtype_of_constant(value, *tensor);
        const auto leaf = leaves_.find(value);
        if (leaf == leaves_.end() || leaf->second == flow_.dtype(value)) continue;
        plan_.retyping.values.emplace_back(*leaf);
        ++plan_.retyping.count;
      }
    }
  }

  void list_read(const Read& read, DType dtype) {
    const DType source_dtype = dtype_after(read.source);
    const bool saturates = dtype == to_ && dtype != read.dtype && is_attention_mask(read) &&
                           hazards_.too_large.contains(read.source);
    plan_.retyping.reads.push_back(
        {read.node, read.slot, read.source, source_dtype, dtype, saturates});
  }

  void list_reads() {
    for (const Step& step : flow_.steps())
      for (const Read& read : step.reads) list_read(read, dtype_for(step, read.dtype));
    for (const Read& read : flow_.fixed_reads()) list_read(read, read.dtype);
    for (const Read& read : flow_.free_reads()) list_read(read, dtype_after(read.source));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      list_read(flow_.outputs()[i], outputs_[i]);
      if (outputs_[i] != flow_.outputs()[i].dtype) ++plan_.retyping.count;
    }
    plan_.retyping.bypassed_casts = flow_.casts();
    // A cast of a cast is a change too, even where nothing else is.
    const std::set<const Node*> casts(flow_.casts().begin(), flow_.casts().end());
    for (const Node* cast : flow_.casts())
      if (casts.contains(cast->input(0)->producer())) ++plan_.retyping.count;
  }

  const FloatFlow& flow_;
  const AttentionPorts& ports_;
  const Hazards& hazards_;
  const Wishes& wishes_;
  DType to_;
  TypePlan plan_;
  // For each step, and for each value by its id.
  std::vector<DType> chosen_;
  std::vector<Demand> demands_;
  std::set<const Step*> minding_moves_;
  // The types of the model's inputs and constants, and of its outputs in the flow's order.
  std::unordered_map<const Value*, DType> leaves_;
  std::vector<DType> outputs_;
};

}  // namespace

DType working_type(const FloatFlow& flow) {
  const auto count = [&](DType dtype) {
    return std::ranges::count_if(
        flow.steps(), [&](const Step& step) { return does_the_work(step) && step.dtype == dtype; });
  };
  return std::ranges::max({kWide, DType::float16, DType::bfloat16}, {}, count);
}

TypePlan plan_types(const FloatFlow& flow, const AttentionPorts& ports, const Hazards& hazards,
                    const Wishes& wishes) {
  return TypePlanner(flow, ports, hazards, wishes).run();
}

}  // namespace graft::precision
