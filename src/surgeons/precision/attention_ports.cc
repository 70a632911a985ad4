#include "surgeons/precision/attention_ports.h"

#include <algorithm>
#include <set>

#include "ops/operators.h"
#include "ops/type_variables.h"

namespace graft::precision {
namespace {

// How many steps of scaling, masking and reshaping may lie between the parts of an attention.
constexpr int kFarthestPart = 16;

bool is_light(const Step& step) {
  return step.moves() || has_trait(step.node->op(), Trait::elementwise);
}

// Its first input holds earlier tokens, and its result those and the new ones.
bool appends(const Step& step) {
  return (step.is("Concat") && step.reads.size() > 1) || step.is("TensorScatter") ||
         step.is("ScatterND") || step.is("ScatterElements");
}

class PortFinder {
 public:
  explicit PortFinder(const FloatFlow& flow) : flow_(flow) {}

  AttentionPorts run() {
    for (const Step& step : flow_.steps()) {
      if (const AttentionSlots* slots = attention_slots_of(step.node->op()))
        add_fused(step, *slots);
      if (step.is("Softmax") && step.reads.size() == 1 && step.results.size() == 1)
        add_spelled(step);
    }
    if (!ports_.attentions.empty()) add_returned_caches();
    // Keys that are read as they come are a cache only beside others: those of an encoder.
    if (!ports_.caches.empty()) ports_.caches.insert(unjoined_.begin(), unjoined_.end());
    held_.insert(ports_.caches.begin(), ports_.caches.end());
    for (const Read& output : flow_.outputs())
      if (is_held(output.source, kFarthestPart)) ports_.caches.insert(output.source);
    return std::move(ports_);
  }

 private:
  // What a value on the way to an attention's keys or values is to that attention.
  enum class Role : uint8_t { whole, past, fresh };

  bool is_model_input(const Value* value) const {
    return value->is_input() && &value->graph() == &flow_.main();
  }

  size_t rank_of(const Value* value) const {
    const Shape* shape = flow_.analysis().shape(value);
    return shape ? shape->size() : SIZE_MAX;
  }

  void add_fused(const Step& step, const AttentionSlots& slots) {
    ports_.attentions.push_back(&step);
    const bool has_past =
        std::ranges::any_of(slots.pasts, [&](size_t slot) { return step.node->input(slot); });
    for (const Read& read : step.reads) {
      if (std::ranges::count(slots.pasts, read.slot)) trace(read.source, Role::past);
      if (std::ranges::count(slots.fresh, read.slot))
        trace(read.source, has_past ? Role::fresh : Role::whole);
      if (read.slot == slots.mask) add_masks(light_sources(read.source));
    }
    for (const size_t slot : slots.presents)
      if (step.node->output(slot)) held_.insert(step.node->output(slot));
  }

  void add_spelled(const Step& softmax) {
    const Inputs scores = light_sources(softmax.reads[0].source);
    std::vector<const Step*> products;
    for (const Value* value : scores)
      if (const Step* writer = flow_.writer_of(value); writer && is_product(*writer))
        products.push_back(writer);
    const Step* weighing = products.empty() ? nullptr : next_product(softmax.results[0]);
    if (!weighing) return;
    products.push_back(weighing);
    for (const Step* product : products) {
      ports_.attentions.push_back(product);
      trace(product->reads[1].source, Role::whole);
    }
    add_masks(scores);
  }

  // A latent cache reaches the attention only through a projection.
  void add_returned_caches() {
    for (const Read& output : flow_.outputs()) {
      const Step* writer = flow_.writer_of(output.source);
      if (!writer || !writer->is("Concat") || !appends(*writer)) continue;
      const Value* past = writer->reads[0].source;
      if (is_model_input(past) && rank_of(past) == 4) ports_.caches.insert({past, output.source});
    }
  }

  static bool is_product(const Step& step) {
    return multiplies_matrices(step) && step.reads.size() == 2;
  }

  // `start`, and the values that light steps compute it from.
  Inputs light_sources(const Value* start) const {
    Inputs values = {start};
    std::unordered_set<const Value*> seen = {start};
    for (size_t done = 0, depth = 0; done < values.size() && depth < kFarthestPart; ++depth) {
      for (const size_t end = values.size(); done < end; ++done) {
        const Step* writer = flow_.writer_of(values[done]);
        if (!writer || !is_light(*writer)) continue;
        for (const Read& read : writer->reads)
          if (seen.insert(read.source).second) values.push_back(read.source);
      }
    }
    return values;
  }

  const Step* next_product(const Value* start) const {
    Inputs values = {start};
    for (size_t done = 0; done < values.size() && done < kFarthestPart; ++done) {
      for (const Step* reader : flow_.readers_of(values[done])) {
        if (is_product(*reader)) return reader;
        if (is_light(*reader)) std::ranges::copy(reader->results, std::back_inserter(values));
      }
    }
    return nullptr;
  }

  void add_masks(const Inputs& values) {
    for (const Value* value : values)
      if (is_model_input(value) && is_working_float(flow_.dtype(value))) ports_.masks.insert(value);
  }

  // Follows keys or values back through the steps that move, scale or append them.
  void trace(const Value* start, Role first_role) {
    for (std::vector<std::pair<const Value*, Role>> pending = {{start, first_role}};
         !pending.empty();) {
      const auto [value, role] = pending.back();
      pending.pop_back();
      if (!traced_.emplace(value, role).second) continue;
      if (is_model_input(value)) {
        if (role == Role::past) ports_.caches.insert(value);
        if (role == Role::whole && rank_of(value) == 4) unjoined_.push_back(value);
        continue;
      }
      const Step* writer = flow_.writer_of(value);
      if (!writer) continue;
      if (rank_of(value) >= 4 || appends(*writer)) held_.insert(value);
      for (const Read& read : writer->reads) {
        if (appends(*writer) && role == Role::whole) {
          pending.emplace_back(read.source, read.slot == 0 ? Role::past : Role::fresh);
        } else if (writer->moves() || appends(*writer) || scales(*writer, read)) {
          pending.emplace_back(read.source, role);
        }
      }
    }
  }

  bool scales(const Step& step, const Read& read) const {
    if (!(step.is("Mul") || step.is("Div")) || step.reads.size() != 2) return false;
    return rank_of(step.reads[&read == step.reads.data() ? 1 : 0].source) <= 1;
  }

  bool is_held(const Value* value, int budget) const {
    if (held_.contains(value)) return true;
    const Step* writer = flow_.writer_of(value);
    if (budget == 0 || !writer || !writer->moves()) return false;
    const int each = (budget - 1) / std::max(static_cast<int>(writer->reads.size()), 1);
    return std::ranges::any_of(writer->reads,
                               [&](const Read& read) { return is_held(read.source, each); });
  }

  const FloatFlow& flow_;
  AttentionPorts ports_;
  std::set<std::pair<const Value*, Role>> traced_;
  // The values that are a cache if the model returns them.
  std::unordered_set<const Value*> held_;
  Inputs unjoined_;
};

}  // namespace

AttentionPorts find_attention_ports(const FloatFlow& flow) { return PortFinder(flow).run(); }

}  // namespace graft::precision
