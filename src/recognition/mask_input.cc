#include "recognition/mask_input.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "ops/operators.h"
#include "tensor/widening.h"

namespace graft {
namespace {

constexpr int kDeepestReading = 256;

// Any other function of a flag, such as a logarithm, makes a weight of it.
bool is_flag_arithmetic(const Node& node) {
  constexpr std::array<OpId, 11> kOperators = {"Add", "Sub",  "Mul",   "Neg",  "Min",     "Max",
                                               "Abs", "Clip", "Where", "Cast", "CastLike"};
  return !has_trait(node.op(), Trait::elementwise) || has_trait(node.op(), Trait::predicate) ||
         std::ranges::count(kOperators, node.op()) > 0;
}

std::optional<FlagTest> read_flag_test(Analysis& analysis, const Node& node, size_t slot) {
  const std::optional<double> number = analysis.scalar(node.input(1 - slot));
  if (!number) return std::nullopt;
  const auto holds_for = [&](double flag) {
    const double a = slot == 0 ? flag : *number, b = slot == 0 ? *number : flag;
    if (a == b) return node.op_type.ends_with("Equal");
    return node.op_type.starts_with(a < b ? "Less" : "Greater");
  };
  if (holds_for(0) == holds_for(1)) return std::nullopt;
  return FlagTest{node.op_type, *number, slot == 1, analysis.dtype(node.input(slot)), holds_for(1)};
}

class InputTracer {
 public:
  struct Trace {
    InputReading reading;
    bool depends = false;
    /// The value holds the input's own elements.
    bool is_raw = false;

    void add(const Trace& other) {
      reading.calculates |= other.reading.calculates;
      reading.tells_values_apart |= other.reading.tells_values_apart;
      reading.slices |= other.reading.slices;
      reading.tests_for_zero |= other.reading.tests_for_zero;
      if (other.reading.test) add(*other.reading.test);
      depends |= other.depends;
    }
    void add(const FlagTest& test) {
      reading.tells_values_apart |= reading.test && reading.test != test;
      reading.test = test;
    }
  };

  Trace of(Analysis& analysis, const Value* value, int depth = 0) {
    if (!value) return {};
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    if (depth > kDeepestReading) return {{true, true, true}, true, false};
    const Facts& facts = analysis.facts(value);
    const Node* node = value->producer();
    if (facts.constant || facts.contents || (node && (node->is("Shape") || node->is("Size"))))
      return {};
    if (!node) return {{}, true, facts.type.dtype != DType::boolean};

    Trace trace;
    for (size_t slot = 0; slot < (node->is("CastLike") ? 1 : node->input_count()); ++slot) {
      const Trace operand = of(analysis, node->input(slot), depth + 1);
      trace.add(operand);
      const Shape* shape = analysis.shape(node->input(slot));
      if (operand.depends && node->is("Slice") && shape && shape->size() == 2 &&
          analysis.type(value).shape != *shape)
        trace.reading.slices = true;
      if (operand.is_raw) read_raw(analysis, *node, slot, trace);
    }
    trace.reading.tells_values_apart |= trace.reading.calculates && !is_flag_arithmetic(*node);
    return known_[value] = trace;
  }

 private:
  static void read_raw(Analysis& analysis, const Node& node, size_t slot, Trace& trace) {
    if (node.is("Cast") || node.is("CastLike")) {
      const DType from = analysis.dtype(node.input(0)), to = analysis.dtype(node.output());
      const bool keeps_nonzero = holds_every_value(to, from) || (is_integer(from) && is_float(to));
      trace.is_raw = to != DType::boolean;
      trace.reading.tests_for_zero |= !trace.is_raw;
      trace.reading.calculates |= trace.is_raw && !keeps_nonzero;
    } else if (has_trait(node.op(), Trait::moves_data)) {
      (slot == 0 || node.is("Concat") ? trace.is_raw : trace.reading.tells_values_apart) = true;
    } else if (!has_trait(node.op(), Trait::predicate)) {
      trace.reading.calculates = true;
    } else if (node.is("Equal") && analysis.scalar(node.input(1 - slot)) == 0) {
      trace.reading.tests_for_zero = true;
    } else if (const std::optional<FlagTest> test = read_flag_test(analysis, node, slot)) {
      trace.add(*test);
    } else {
      trace.reading.tells_values_apart = true;
    }
  }

  std::unordered_map<const Value*, Trace> known_;
};

bool is_looked_up(const Value* value) {
  return std::ranges::any_of(value->uses(), [](const Use& use) {
    const Node& reader = *use.node;
    if (use.slot == 1) return reader.op_type.starts_with("Gather");
    const bool passes_on = only_reshapes(reader) || reader.is("Cast");
    return passes_on && reader.output() && is_looked_up(reader.output());
  });
}

}  // namespace

InputReading reading_of(Analysis& analysis, const std::vector<MaskTerm>& terms,
                        const Value* input) {
  InputTracer::Trace all;
  for (const MaskTerm& term : terms) {
    const InputTracer::Trace trace = analysis.cached<InputTracer>().of(analysis, term.value);
    all.add(trace);
    all.reading.calculates |= trace.is_raw;
  }
  InputReading& reading = all.reading;
  reading.tells_values_apart |= reading.test && reading.tests_for_zero;
  // Token ids are no flags, whatever the mask makes of them.
  reading.tells_values_apart |= (reading.calculates || reading.test) && is_looked_up(input);
  return reading;
}

}  // namespace graft
