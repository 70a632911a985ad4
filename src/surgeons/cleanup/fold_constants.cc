#include <algorithm>
#include <numeric>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/evaluate.h"
#include "ops/randomness.h"
#include "rewrite/sweep.h"
#include "surgeons/cleanup/common.h"

namespace graft::surgeons {
namespace {

// Up to this many elements a constant is an operand, such as a shape, and not a weight.
constexpr int64_t kLargestOperand = 16;
constexpr uint64_t kMostBytesAdded = 1024;

// Their results are recipes, which are streamed from the original file and never held.
bool only_rearranges(const Node& node) {
  return only_reshapes(node) || node.is("Transpose") || node.is("Concat") || node.is("Slice") ||
         node.is("Split");
}

// A runtime looks for the quantization operators in order to pick its integer kernels.
bool must_stay(const Node& node) {
  if (node.is("Constant"))
    return is_in_function(node.graph()) || node.graph().model().ir_version < 4 ||
           node.output()->is_output();
  return !node.op().domain.empty() || node.is("DequantizeLinear") || node.is("QuantizeLinear") ||
         may_be_random(node.op()) || cleanup::only_names_an_output(node) ||
         !node.subgraphs().empty() || has_attribute_references(node);
}

bool is_read_only_by(const Value& value, const Node& node) {
  return !value.is_input() &&
         std::ranges::all_of(value.uses(), [&](const Use& use) { return use.node == &node; });
}

// The folding of one node.
class Fold {
 public:
  Fold(Rewriter& rewriter, const Node& node)
      : rewriter_(rewriter),
        analysis_(rewriter.analysis()),
        node_(node),
        size_limit_(rewriter.options().get<int64_t>("size_limit")) {}

  /// Whether the node's results are constant, and nothing that they come from was left unfolded.
  bool is_candidate() const {
    bool used = false;
    for (size_t slot = 0; slot < node_.output_count(); ++slot)
      used = used || node_.output_is_used(slot);
    if (!used || !node_.output() || must_stay(node_)) return false;
    const Tensor* known = node_.output_count() == 1 ? analysis_.constant(node_.output()) : nullptr;
    if (known && known->size() <= kLargestOperand) return true;
    if (node_.input_count() == 0) return known != nullptr;
    return std::ranges::all_of(operands(), [&](const Value* operand) {
      return cleanup::is_stored(*operand) && analysis_.constant(operand);
    });
  }

  Outcome compute() {
    std::vector<Type> types;
    for (size_t slot = 0; slot < node_.output_count(); ++slot) {
      const Facts& facts = analysis_.facts(node_.output(slot));
      types.push_back(facts.type);
      if (facts.constant) results_.push_back(*facts.constant);
    }
    if (node_.is("Constant")) return Outcome::ok();
    const std::optional<int64_t> count =
        types[0].shape ? product(*types[0].shape).value() : std::nullopt;
    if (count > size_limit_ && !only_rearranges(node_))
      return Outcome::declined("too-large", text("{} has {} elements, and size_limit is {}",
                                                 node_.output(), *count, size_limit_));
    GRAFT_TRY(prove_model_does_not_grow(types));
    if (results_.size() == types.size()) return Outcome::ok();
    auto evaluated = evaluate(analysis_.of(node_), types, size_limit_);
    if (!evaluated)
      return Outcome::declined("not-evaluated",
                               text("graft does not evaluate {} for these inputs", node_.op()));
    results_ = *std::move(evaluated);
    return Outcome::ok();
  }

  Outcome commit() const {
    return rewriter_.rewrite(node_, [&](Match&, Edit& edit) {
      for (size_t slot = 0; slot < results_.size(); ++slot)
        if (node_.output_is_used(slot))
          GRAFT_TRY(edit.replace(node_.output(slot), edit.constant(results_[slot])));
      return Outcome::ok();
    });
  }

 private:
  // The distinct inputs whose elements the node reads.
  Inputs operands() const {
    Inputs values = node_.is("CastLike") ? Inputs{node_.input(0)} : node_.inputs();
    std::erase(values, nullptr);
    std::ranges::sort(values, {}, &Value::id);
    values.erase(std::unique(values.begin(), values.end()), values.end());
    return values;
  }

  Outcome prove_model_does_not_grow(const std::vector<Type>& types) const {
    double elements = 0;
    for (const Type& type : types) {
      const std::optional<Ints> shape = type.shape ? to_ints(*type.shape) : std::nullopt;
      if (!shape) return Outcome::ok();  // Then it will not be evaluated either.
      elements += std::accumulate(shape->begin(), shape->end(), 1.0, std::multiplies<>());
    }
    if (elements <= kLargestOperand) return Outcome::ok();

    double added = elements * bit_width(types[0].dtype) / 8;
    for (const Value* operand : operands()) {
      const Tensor* tensor = analysis_.constant(operand);
      if (is_read_only_by(*operand, node_)) {
        added -= static_cast<double>(tensor->byte_size());
      } else if (tensor->size() > kLargestOperand) {
        return Outcome::declined("shared-weight",
                                 text("{} has other uses, so it would be stored twice", operand));
      }
    }
    if (added <= kMostBytesAdded) return Outcome::ok();
    return Outcome::declined("would-grow", text("storing {} would add {:.0f} bytes to the model",
                                                node_.output(), added));
  }

  Rewriter& rewriter_;
  Analysis& analysis_;
  const Node& node_;
  int64_t size_limit_;
  std::vector<Tensor> results_;
};

void fold_all(Rewriter& rewriter) {
  settle(rewriter, [&](const Node& node) {
    Fold fold(rewriter, node);
    return fold.is_candidate() && fold.compute() && fold.commit();
  });
  // A weight's other uses may themselves fold away, so only what stands at the end is reported.
  for_each_node(rewriter, [&](const Node& node) {
    Fold fold(rewriter, node);
    if (!fold.is_candidate()) return;
    if (const Outcome outcome = fold.compute(); !outcome) rewriter.decline(node, outcome);
  });
}

void check_size_limit(const OptionValue& value) {
  if (std::get<int64_t>(value) < 0) throw UsageError("size_limit must not be negative");
}

}  // namespace

Surgeon fold_constants() {
  return {.name = "FoldConstants",
          .summary = "Stores what depends only on constants, unless the model would grow.",
          .options = {{.name = "size_limit",
                       .type = OptionType::integer,
                       .default_value = "65536",
                       .help = "The most elements to compute for one node. Weights that are only "
                               "transposed, reshaped, cut or joined are streamed, at any size.",
                       .validate = check_size_limit}},
          .declines = {"not-evaluated", "shared-weight", "too-large", "would-grow"},
          .run = fold_all};
}

}  // namespace graft::surgeons
