// Reads MatMul(Softmax(MatMul(Q, K) ...), V), with whatever stands between the three.
#include <algorithm>
#include <cmath>

#include "graft/questions.h"
#include "graft/recipes.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "recognition/attention.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

constexpr int kMostScoreSteps = 24;

class SpelledReader {
 public:
  SpelledReader(Analysis& analysis, const Node& product, Attention& attention)
      : analysis_(analysis), product_(product), attention_(attention) {}

  Outcome read() {
    const Value* value = product_.input(0);
    region_ = {&product_};
    GRAFT_TRY(back_to_softmax(value));
    back_through_shift(value);
    if (drops_last_column_) GRAFT_TRY(back_through_sinks(value));
    GRAFT_TRY(back_to_scores(value));
    for (const Node* node : region_) {
      for (const Use& use : node == &product_ ? std::vector<Use>() : node->output()->uses())
        if (std::ranges::find(region_, use.node) == region_.end())
          return Outcome::declined("used-elsewhere",
                                   text("{} is needed outside the attention", node->output()));
    }
    std::ranges::reverse(masks_);
    std::ranges::reverse(attention_.scores.terms);
    attention_.product = value->producer();
    GRAFT_TRY(read_operands(*attention_.product));
    return sink_column_ ? read_sinks() : Outcome::ok();
  }

 private:
  static Outcome unsupported(const Value* value) {
    return Outcome::declined("unsupported-form",
                             value->producer()
                                 ? text("{} is no step of an attention", *value->producer())
                                 : text("the scores {} are not a product", value));
  }

  // Casts, and reshapes between [batch, heads, ...] and [batch * heads, ...].
  bool only_restates(const Node& node) const {
    if (node.is("Cast"))
      return is_float(analysis_.dtype(node.input(0))) && is_float(analysis_.dtype(node.output()));
    const Shape* from = analysis_.shape(node.input(0));
    const Shape* to = analysis_.shape(node.output());
    return only_reshapes(node) && from && to && from->size() >= 3 && to->size() >= 3 &&
           std::equal(from->end() - 2, from->end(), to->end() - 2);
  }

  Outcome back_to_softmax(const Value*& value) {
    for (int step = 0; step < kMostScoreSteps && value->producer(); ++step) {
      const Node& node = *region_.emplace_back(value->producer());
      const Node* test = node.is("Where") ? produced_by(node.input(0), "IsNaN") : nullptr;
      if (test && test->input(0) == node.input(2) && analysis_.scalar(node.input(1)) == 0) {
        attention_.blind_result = 0;
        region_.push_back(test);
        value = node.input(2);
      } else if (node.is("Softmax")) {
        const NodeFacts view = analysis_.of(node);
        const int64_t axis = node.int_or("axis", view.opset() >= 13 ? -1 : 1);
        if (axis != -1 && !(view.shape(0) && axis == std::ssize(*view.shape(0)) - 1)) break;
        value = node.input(0);
        return Outcome::ok();
      } else if (!drops_last_column_ && drops_last_column(node)) {
        drops_last_column_ = true;
        value = node.input(0);
      } else if (only_restates(node)) {
        value = node.input(0);
      } else {
        break;
      }
    }
    return unsupported(value);
  }

  bool drops_last_column(const Node& node) const {
    const auto cuts = node.is("Slice") ? analysis_.of(node).slices() : std::nullopt;
    if (!cuts || cuts->size() != 1) return false;
    const Shape& shape = *analysis_.shape(node.input(0));
    const AxisSlice& cut = cuts->front();
    return cut.axis + 1 == shape.size() && cut.start == 0 && cut.step == 1 &&
           cut.length + 1 == shape.back();
  }

  void back_through_casts(const Value*& value) {
    while (produced_by(value, "Cast") && only_restates(*value->producer()))
      value = region_.emplace_back(value->producer())->input(0);
  }

  // A softmax is the same after each row's largest score is taken off.
  void back_through_shift(const Value*& value) {
    back_through_casts(value);
    const Node* shift = produced_by(value, "Sub");
    const Node* largest = shift ? produced_by(shift->input(1), "ReduceMax") : nullptr;
    if (!largest || largest->input(0) != shift->input(0) || largest->int_or("keepdims", 1) == 0 ||
        !reduces_last_axis(analysis_, *largest))
      return;
    region_.insert(region_.end(), {shift, largest});
    value = shift->input(0);
    back_through_casts(value);
  }

  // The column that is dropped after the softmax was appended before it.
  Outcome back_through_sinks(const Value*& value) {
    const Node* join = produced_by(value, "Concat");
    const Shape* column = join ? analysis_.shape(join->input(1)) : nullptr;
    if (!column || join->input_count() != 2 || column->size() != 4 || column->back() != 1 ||
        analysis_.of(*join).axis(0) != 3)
      return unsupported(value);
    region_.push_back(join);
    sink_column_ = join->input(1);
    value = join->input(0);
    return Outcome::ok();
  }

  // A sink has to outweigh a hidden key, so that a query which sees no key gets zeros.
  Outcome read_sinks() {
    const HeadSizes& sizes = attention_.query.sizes;
    Shape index = sizes.variables();
    index.back() = 0;
    const Dim head = index[1];
    const auto is_moderate = [](double sink) { return std::abs(sink) < -kMaskingScore / 10; };
    for (const Element& source : trail(analysis_, {sink_column_, index})) {
      const Tensor* sinks = analysis_.constant(source.value);
      if (!sinks || (sinks->size() != sizes.heads && sinks->size() != 1)) continue;
      const std::optional<Dim> offset = flat_offset(analysis_, source);
      if (offset != (sinks->size() == 1 ? Dim(0) : head) ||
          !std::ranges::all_of(sinks->reals(), is_moderate))
        continue;
      attention_.sinks = recipes::broadcast(sinks->reshaped({sinks->size()}), {sizes.heads});
      attention_.blind_result = 0;
      return Outcome::ok();
    }
    return Outcome::declined(
        "unsupported-form",
        text("the sinks {} are not one constant of moderate size for each head", sink_column_));
  }

  // Whether the product of queries and keys is a few steps before `value`.
  bool leads_to_product(const Value* value, int steps) const {
    const Node* node = value ? value->producer() : nullptr;
    if (!node || steps == 0 || analysis_.constant(value)) return false;
    if (node->is("MatMul"))
      return !analysis_.constant(node->input(0)) && !analysis_.constant(node->input(1));
    if (const auto scaling = scaling_of(analysis_, *node))
      return leads_to_product(node->input(scaling->first), steps - 1);
    const auto leads = [&](size_t slot) { return leads_to_product(node->input(slot), steps - 1); };
    if (node->is("Add")) return leads(0) || leads(1);
    if (node->is("Where")) return leads(1) || leads(2);
    return (node->is("Tanh") || node->is("Max") || only_restates(*node)) && leads(0);
  }

  // Going backwards: masks, then the cap, then the scale. `factor_` is what follows the point
  // reached.
  Outcome back_to_scores(const Value*& value) {
    constexpr int kLookAhead = 10;
    for (int step = 0; step < kMostScoreSteps && value->producer(); ++step) {
      const Node& node = *region_.emplace_back(value->producer());
      if (node.is("MatMul")) return Outcome::ok();
      const bool may_mask = factor_ == 1 && attention_.softcap == 0;
      size_t slot = 0;
      if (const auto scaling = scaling_of(analysis_, node)) {
        slot = scaling->first;
        factor_ *= scaling->second;
      } else if (node.is("Tanh") && attention_.softcap == 0 && factor_ > 0) {
        attention_.softcap = factor_;  // cap * tanh(x) is the cap of cap * x.
      } else if (node.is("Add") && may_mask) {
        slot = leads_to_product(node.input(0), kLookAhead) ? 0 : 1;
        masks_.push_back(&node);
        attention_.scores.terms.push_back({node.input(1 - slot), MaskTerm::Kind::added});
      } else if (node.is("Where") && may_mask) {
        slot = analysis_.scalar(node.input(1)) ? 2 : 1;
        const std::optional<double> fill = analysis_.scalar(node.input(3 - slot));
        if (!fill || !(*fill <= kMaskingScore)) break;
        masks_.push_back(&node);
        attention_.scores.terms.push_back(
            {node.input(0), slot == 1 ? MaskTerm::Kind::keeps : MaskTerm::Kind::drops, *fill});
      } else if (node.is("Max") && node.input_count() == 2 && may_mask) {
        // A floor at the lowest finite number only keeps a sum of masks from overflowing.
        const auto floor = analysis_.scalar(node.input(1));
        if (!floor || *floor > -largest_finite(analysis_.dtype(value))) break;
        masks_.push_back(&node);
        attention_.scores.terms.push_back({node.input(1), MaskTerm::Kind::floor});
      } else if (!only_restates(node)) {
        break;
      }
      value = node.input(slot);
    }
    return unsupported(value);
  }

  // Batch and heads may be one axis in the products; the queries then tell them apart.
  std::optional<HeadSizes> query_sizes(const Value* query) const {
    const Shape* shape = analysis_.shape(query);
    if (!shape || (shape->size() != 3 && shape->size() != 4) || !(shape->back().value() > 0))
      return std::nullopt;
    HeadSizes sizes{shape->front(), 1, (*shape)[shape->size() - 2], *shape->back().value()};
    if (shape->size() == 4) sizes.heads = (*shape)[1].value().value_or(0);
    for (const Element& earlier : shape->size() == 3 ? trail(analysis_, {query, free_index(*shape)})
                                                     : std::vector<Element>()) {
      const Shape& split = *analysis_.shape(earlier.value);
      if (split.size() != 4 || !split[1].value() || split[0] * split[1] != shape->front()) continue;
      return HeadSizes{split[0], *split[1].value(), sizes.tokens, sizes.size};
    }
    return sizes.heads > 0 ? std::optional(sizes) : std::nullopt;
  }

  Element element_of(const Value* value, const HeadSizes& sizes, HeadLayout layout) const {
    Shape index = sizes.index(layout, sizes.variables());
    if (analysis_.shape(value)->size() == 3)
      index = {index[0] * sizes.heads + index[1], index[2], index[3]};
    return {value, index};
  }

  Outcome read_operand(const Value* value, const HeadSizes& sizes, HeadLayout layout,
                       LookThrough through, Heads& heads) const {
    Shape shape = sizes.shape(layout);
    const Shape* own = analysis_.shape(value);
    if (own && own->size() == 3) shape = {shape[0] * shape[1], shape[2], shape[3]};
    // One key head may also be shared by broadcasting.
    HeadSizes held = sizes;
    if (own && own->size() == 4 && (*own)[1] == 1) shape[1] = held.heads = 1;
    const auto found = own && *own == shape
                           ? trace_heads(analysis_, element_of(value, held, layout), held, through)
                           : std::nullopt;
    if (!found)
      return Outcome::declined(
          "unproven", text("{} ({}) is not proved to be heads of shape {}: {}", value,
                           analysis_.type(value), shape, analysis_.explain_unknown(value)));
    heads = *found;
    return Outcome::ok();
  }

  Outcome read_operands(const Node& scores) {
    const std::optional<HeadSizes> query = query_sizes(scores.input(0));
    const Shape* keys = analysis_.shape(scores.input(1));
    const Shape* values = analysis_.shape(product_.input(1));
    const Shape* result = analysis_.shape(product_.output());
    if (!query || !keys || keys->empty() || !values || values->empty() ||
        !(values->back().value() > 0) || !result)
      return Outcome::declined(
          "unproven",
          text("the heads of {} ({}) must be known in number and size, but {}", scores.input(0),
               analysis_.type(scores.input(0)), analysis_.explain_unknown(scores.output())));
    const HeadSizes key{query->batch, query->heads, keys->back(), query->size};
    const HeadSizes value{query->batch, query->heads, keys->back(), *values->back().value()};
    GRAFT_TRY(read_operand(scores.input(0), *query, HeadLayout::by_head, LookThrough::scaling,
                           attention_.query));
    GRAFT_TRY(read_operand(scores.input(1), key, HeadLayout::transposed, LookThrough::scaling,
                           attention_.key));
    GRAFT_TRY(read_operand(product_.input(1), value, HeadLayout::by_head, LookThrough::widening,
                           attention_.value));
    if (attention_.query.sizes.heads != query->heads) return unsupported(scores.input(0));

    // No mask may widen the scores.
    const Shape rows = {query->batch, query->heads, query->tokens};
    const auto has_rows = [&](const Shape* shape) {
      return shape &&
             ((shape->size() == 4 && std::equal(rows.begin(), rows.end(), shape->begin())) ||
              (shape->size() == 3 && (*shape)[0] == rows[0] * rows[1] && (*shape)[1] == rows[2]));
    };
    // Scores that are joined to sinks have the rows of those.
    const bool is_pinned = has_rows(analysis_.shape(sink_column_));
    for (size_t i = 0; i < masks_.size(); ++i) {
      const Value* masked = masks_[i]->output();
      const Shape* mask = analysis_.shape(attention_.scores.terms[i].value);
      const Shape* shape = analysis_.shape(masked);
      const bool is_merged =
          shape && mask && shape->size() == 3 && mask->size() == 3 && mask->front() != 1;
      if (is_merged) attention_.merged_terms.push_back(i);
      if (!(has_rows(shape) || (is_pinned && shape && shape->size() == 4)) || !mask ||
          (is_merged && !(attention_.takes_merged_terms && mask->front() == shape->front())))
        return Outcome::declined("unproven", text("the masked scores {} ({}) must start with {}",
                                                  masked, analysis_.type(masked), rows));
    }
    if (!has_rows(result)) return unsupported(product_.output());
    attention_.scale = factor_ * attention_.query.factor * attention_.key.factor;
    attention_.output =
        element_of(product_.output(), attention_.output_sizes(), HeadLayout::by_head);
    return Outcome::ok();
  }

  Analysis& analysis_;
  const Node& product_;
  Attention& attention_;
  std::vector<const Node*> region_;
  std::vector<const Node*> masks_;
  double factor_ = 1;
  bool drops_last_column_ = false;
  const Value* sink_column_ = nullptr;
};

}  // namespace

Outcome read_spelled_attention(Analysis& analysis, const Node& product, Attention& attention) {
  return SpelledReader(analysis, product, attention).read();
}

}  // namespace graft
