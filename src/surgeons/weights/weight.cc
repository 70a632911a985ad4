#include "surgeons/weights/weight.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/strings.h"
#include "graft/questions.h"
#include "graft/walk.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"
#include "recognition/nbits.h"
#include "rewrite/engine.h"
#include "surgeons/weights/roles.h"
#include "tensor/equality.h"
#include "tensor/storage.h"

namespace graft::weights {
namespace {

// Whether a value is made of constants alone, and if so whether any of them are codes.
enum class Origin : uint8_t { inputs, floats, codes };

Origin origin_of(Analysis& analysis, const Value* value, int depth = 8) {
  const Node* node = value->producer();
  if (!node || node->is("Constant"))
    return analysis.constant(value) ? Origin::floats : Origin::inputs;
  if (node->op_type == "DequantizeLinear" || (is_cast(*node) && !is_float_cast(analysis, *node))) {
    const Shape* shape = analysis.shape(node->input(0));
    if (depth > 0 && shape && shape->size() > 1 &&
        origin_of(analysis, node->input(0), depth - 1) != Origin::inputs)
      return Origin::codes;
  }
  if (depth > 0 && node->input(0) &&
      origin_of(analysis, node->input(0), depth - 1) == Origin::codes)
    return Origin::codes;
  return analysis.constant(value) ? Origin::floats : Origin::inputs;
}

class WeightFinder {
 public:
  WeightFinder(Rewriter& rewriter, const Settings& settings)
      : rewriter_(rewriter), analysis_(rewriter.analysis()), settings_(settings) {}

  std::vector<Weight> find() {
    for (const Node* node : rewritable_nodes(rewriter_.model())) {
      if (node->is("MatMul") || node->is("Gemm")) add_product(*node);
      if (node->is("Gather")) add_lookup(*node);
    }
    tie_copies();
    std::vector<Weight> found;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].readers.empty()) continue;
      if (const Outcome outcome = check(weights_[i], sources_[i]); !outcome) {
        weights_[i].decline(rewriter_, outcome);
      } else {
        found.push_back(std::move(weights_[i]));
      }
    }
    return found;
  }

 private:
  template <class... Args>
  void decline(const Node& node, std::string code, Format<Args...> format,
               const Args&... arguments) {
    rewriter_.decline(node,
                      Outcome::declined(std::move(code), text<Args...>(format, arguments...)));
  }

  bool is_float_matrix(const Value* value) {
    const Tensor* tensor = value ? analysis_.constant(value) : nullptr;
    return tensor && is_readable(*tensor) && is_float(tensor->dtype()) &&
           tensor->shape().size() == 2 && tensor->size() > 0;
  }

  void add_product(const Node& node) {
    const Value *left = node.input(0), *right = node.input(1);
    if (!left || !right || !node.output() || !is_float(analysis_.dtype(right))) return;
    const Origin origin = origin_of(analysis_, right);
    if (analysis_.constant(left)) {
      if (origin == Origin::inputs)
        decline(node, "weight-layout", "its weight {} is the left operand", left);
    } else if (origin == Origin::codes) {
      decline(node, "already-quantized", "{} comes from integers", right);
    } else if (origin == Origin::floats && !is_float_matrix(right)) {
      decline(node, "weight-layout", "{} is {}, and not a matrix", right, analysis_.type(right));
    } else if (origin == Origin::floats) {
      const bool is_transposed = node.int_or("transB", 0) == 0;
      if (!routes(node, analysis_.constant(right)->shape()[is_transposed ? 1 : 0]))
        return add({&node, right, is_transposed});
      ++routers_;
      decline(node, "router", "its results pick experts, which a small error would change");
    }
  }

  void add_lookup(const Node& node) {
    const Value* table = node.input(0);
    if (!is_float_matrix(table) || normalize_axis(node.int_or("axis", 0), 2) != 0U ||
        !node.input(1) || !node.output() || analysis_.constant(node.input(1)))
      return;
    if (!settings_.embeddings) {
      expected_.insert(&node);
    } else if (origin_of(analysis_, table) == Origin::codes) {
      decline(node, "already-quantized", "{} comes from integers", table);
    } else if (!embeds(analysis_, node)) {
      decline(node, "not-an-embedding", "the rows of {} are used as angles, masks or factors",
              table);
    } else {
      add({&node, table, false});
    }
  }

  void add(const Reader& reader) {
    expected_.insert(reader.node);
    const Value* source = reader.operand;
    bool is_transposed = reader.is_transposed;
    while (const Node* node = source->producer()) {
      const bool turns = node->is("Transpose");
      if (!(turns || node->is("Identity") || is_float_cast(analysis_, *node)) ||
          !is_float_matrix(node->input(0)))
        break;
      if (turns && analysis_.of(*node).permutation() == Ints{1, 0}) is_transposed = !is_transposed;
      source = node->input(0);
      links_.insert(node);
    }
    const Tensor& stored = *analysis_.constant(source);
    const DType dtype = analysis_.dtype(reader.operand);
    const auto [entry, is_new] = by_source_.try_emplace({source, is_transposed}, weights_.size());
    if (is_new) {
      weights_.push_back({source->name,
                          is_transposed ? stored.transposed({1, 0}) : stored,
                          dtype,
                          {},
                          stored.byte_size(),
                          routers_});
      sources_.push_back({source});
    }
    join(weights_[entry->second], reader);
  }

  void join(Weight& weight, const Reader& reader) {
    weight.readers.push_back(reader);
    const DType dtype = analysis_.dtype(reader.operand);
    if (bit_width(dtype) < bit_width(weight.scale_type)) weight.scale_type = dtype;
  }

  // Some exporters store a tied head as a transposed copy of the embedding.
  void tie_copies() {
    for (size_t table = 0; table < weights_.size(); ++table) {
      for (size_t head = 0; head < weights_.size() && weights_[table].is_looked_up(); ++head) {
        Weight &kept = weights_[table], &copy = weights_[head];
        if (head == table || copy.readers.empty() || copy.matrix.shape() != kept.matrix.shape() ||
            !have_same_elements(kept.matrix, copy.matrix))
          continue;
        for (const Reader& reader : std::exchange(copy.readers, {})) join(kept, reader);
        kept.bytes += copy.bytes;
        std::ranges::copy(sources_[head], std::back_inserter(sources_[table]));
      }
    }
  }

  const Node* other_reader_of(const Value* value) const {
    for (const Use& use : value->uses()) {
      const bool is_link = links_.contains(use.node) && use.slot == 0;
      if (const Node* other = is_link ? other_reader_of(use.node->output()) : nullptr) return other;
      const size_t weight_slot = use.node->is("Gather") ? 0 : 1;
      if (!is_link && !(expected_.contains(use.node) && use.slot == weight_slot) &&
          (is_sink(*use.node) || !is_unused(*use.node)))
        return use.node;
    }
    return nullptr;
  }

  Outcome check(const Weight& weight, const Inputs& sources) {
    for (const std::string& pattern : settings_.exclude)
      if (weight.is_called(pattern))
        return Outcome::declined("excluded", text("it is excluded by {}", quote(pattern)));
    for (const Reader& reader : weight.readers) {
      const DType dtype = analysis_.dtype(reader.operand);
      if (dtype == DType::float64 || !provider_runs(settings_.provider, nbits::kOp, dtype))
        return Outcome::declined("dtype", text("the target has no quantised kernel for {}", dtype));
    }
    for (const Value* source : sources)
      if (const Node* other = other_reader_of(source))
        return Outcome::declined("shared-weight",
                                 text("{} needs {} as it is, so it would be stored twice",
                                      is_sink(*other) ? "an output" : to_string(*other), source));
    return Outcome::ok();
  }

  Rewriter& rewriter_;
  Analysis& analysis_;
  const Settings& settings_;
  std::vector<Weight> weights_;
  /// For each weight, the constants that hold it.
  std::vector<Inputs> sources_;
  std::map<std::pair<const Value*, bool>, size_t> by_source_;
  /// The readers, and the lookups that keep their floats by request.
  std::unordered_set<const Node*> expected_;
  /// The casts and transpositions between the constants and their readers.
  std::unordered_set<const Node*> links_;
  size_t routers_ = 0;
};

}  // namespace

bool Weight::is_looked_up() const { return std::ranges::any_of(readers, &Reader::is_lookup); }

bool Weight::is_multiplied() const { return !std::ranges::all_of(readers, &Reader::is_lookup); }

bool Weight::is_called(std::string_view pattern) const {
  return matches_wildcards(pattern, name) ||
         std::ranges::any_of(readers, [&](const Reader& reader) {
           return matches_wildcards(pattern, label(*reader.node)) ||
                  matches_wildcards(pattern, reader.operand->name);
         });
}

void Weight::decline(Rewriter& rewriter, const Outcome& outcome) const {
  for (const Reader& reader : readers) rewriter.decline(*reader.node, outcome);
}

std::vector<Weight> find_weights(Rewriter& rewriter, const Settings& settings) {
  return WeightFinder(rewriter, settings).find();
}

}  // namespace graft::weights
