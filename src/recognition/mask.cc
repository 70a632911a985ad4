#include "recognition/mask.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/strings.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "recognition/pointwise.h"

namespace graft {
namespace {

constexpr size_t kMostAncestors = 2048;
constexpr size_t kMostSamples = 24;

// All that a mask may depend on, for one query and one key.
struct World {
  bool key_is_real;
  int64_t slots;   // How far the key is before the query.
  int64_t tokens;  // The same, counting real tokens only.
};

// The inputs whose elements, and not only whose sizes, a mask is computed from.
class SourceFinder {
 public:
  std::optional<Inputs> of(Analysis& analysis, const Value* mask) {
    Inputs sources;
    std::unordered_set<const Value*> seen = {mask};
    for (Inputs pending = {mask}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (const auto known = known_.find(value); known != known_.end()) {
        sources.insert(sources.end(), known->second.begin(), known->second.end());
      } else if (const Facts& facts = analysis.facts(value); facts.constant || facts.contents) {
        continue;
      } else if (const Node* node = value->producer(); !node) {
        sources.push_back(value);
      } else if (!node->is("Shape") && !node->is("Size")) {
        for (const Value* input : node->is("CastLike") ? Inputs{node->input(0)} : node->inputs())
          if (input && seen.insert(input).second) pending.push_back(input);
      }
      if (seen.size() > kMostAncestors) return std::nullopt;
    }
    return known_[mask] = sources;
  }

 private:
  std::unordered_map<const Value*, Inputs> known_;
};

class MaskReader final : public Pointwise {
 public:
  MaskReader(Analysis& analysis, const MaskedScores& scores, const Value* padding)
      : Pointwise(analysis),
        padding_(padding),
        shape_{scores.batch, scores.heads, scores.queries, scores.keys},
        index_(free_index(shape_)),
        query_slot_(index_[2] + scores.keys - scores.queries) {}

  Outcome read(const MaskedScores& scores, MaskMeaning& meaning) {
    for (const MaskTerm& term : scores.terms) {
      const Shape* shape = analysis().shape(term.value);
      if (scores.spans_keys && (!shape || shape->empty() || shape->back() != scores.keys))
        return Outcome::declined(
            "unproven", text("the mask {} ({}) is not proved to span all {} keys", term.value,
                             analysis().type(term.value), scores.keys));
    }
    // Reading the mask shows which distances it tells apart, and each must then be tried too.
    std::vector<std::pair<World, bool>> table;
    for (size_t known = 0; known != samples_.size();) {
      known = samples_.size();
      if (known > kMostSamples) return other_meaning(scores, "compares distances in too many ways");
      table.clear();
      for (const World& world : worlds()) {
        bool visible = !scores.causal || world.slots >= 0;
        GRAFT_TRY(apply_terms(scores, world, visible));
        table.emplace_back(world, visible);
      }
    }
    return classify(scores, table, meaning);
  }

 private:
  static Outcome other_meaning(const MaskedScores& scores, std::string_view how) {
    return Outcome::declined(
        "mask",
        text("the mask {} {}", scores.terms.empty() ? nullptr : scores.terms[0].value, how));
  }

  std::vector<World> worlds() const {
    std::vector<World> all;
    for (const int64_t slots : samples_) {
      if (proved_at_most(shape_[3], slots) || proved_at_most(shape_[2], -slots)) continue;
      for (const int64_t tokens : padding_ ? samples_ : std::set{slots}) {
        const bool possible =
            slots >= 0 ? tokens >= (slots > 0) && tokens <= slots : tokens < 0 && tokens >= slots;
        if (possible) all.push_back({true, slots, tokens});
        // The query itself is real.
        if (padding_ && slots != 0) all.push_back({false, slots, tokens});
      }
    }
    return all;
  }

  Outcome apply_terms(const MaskedScores& scores, const World& world, bool& visible) {
    world_ = world;
    enter_world(text("{} {} {}", world.key_is_real, world.slots, world.tokens));
    for (const auto& [value, kind, fill] : scores.terms) {
      const auto element = broadcast_element(analysis(), value, index_, shape_);
      if (!element)
        return Outcome::declined(
            "unproven",
            text("the mask {} ({}) is not proved to line up with scores of shape {}: {}", value,
                 analysis().type(value), shape_, analysis().explain_unknown(value)));
      const std::optional<Scalar> scalar = evaluate(*element);
      const Dim* whole = scalar ? std::get_if<Dim>(&*scalar) : nullptr;
      if (!scalar || (whole && !whole->value())) {
        const Value* stop = scalar ? value : obstacle();
        return Outcome::declined(
            "unproven",
            text("the mask {} cannot be read as causality, padding and a window beyond {}", value,
                 stop->producer() ? to_string(*stop->producer()) : to_string(stop)));
      }
      const double number =
          whole ? static_cast<double>(*whole->value()) : std::get<double>(*scalar);
      if (kind == MaskTerm::Kind::added && number != 0 && !(number <= kMaskingScore))
        return other_meaning(
            scores, text("adds {:g} to some scores, which neither keeps nor hides them", number));
      visible = visible && (number != 0) == (kind == MaskTerm::Kind::keeps);
    }
    return Outcome::ok();
  }

  Outcome classify(const MaskedScores& scores, const std::vector<std::pair<World, bool>>& table,
                   MaskMeaning& meaning) const {
    meaning = {.causal = true};
    for (const auto& [world, visible] : table) {
      if (!world.key_is_real && !visible && std::ranges::any_of(table, [&](const auto& other) {
            return other.second && other.first.slots == world.slots;
          }))
        meaning.padding = padding_;
      if (visible && world.slots < 0) meaning.causal = false;
      if (world.key_is_real && !visible && world.slots > 0 && world.tokens == world.slots &&
          !meaning.window)
        meaning.window = world.slots;
    }
    for (const bool counts_tokens : {false, true}) {
      meaning.window_counts_tokens = counts_tokens;
      if (std::ranges::all_of(table, [&](const auto& row) {
            const World& world = row.first;
            return row.second ==
                   ((world.key_is_real || !meaning.padding) &&
                    (world.slots >= 0 || !meaning.causal) &&
                    !(meaning.window &&
                      (counts_tokens ? world.tokens : world.slots) >= *meaning.window));
          }))
        return Outcome::ok();
    }
    return other_meaning(scores, "means something other than causality, key padding and a window");
  }

  // Whether `element` is the padding of the key, of the query, or of neither.
  enum class Whose : uint8_t { key, query, other };
  Whose whose(const Element& element) const {
    if (element.value != padding_ || element.index[0] != index_[0]) return Whose::other;
    if (element.index[1] == query_slot_) return Whose::query;
    return element.index[1] == index_[3] ? Whose::key : Whose::other;
  }

  std::optional<Dim> input_element(const Element& element) override {
    const Whose owner = whose(element);
    if (owner == Whose::other) return std::nullopt;
    return Dim(owner == Whose::query || world_.key_is_real);
  }

  std::optional<Dim> running_sum(const Element& element, size_t axis) override {
    // What is summed must be a row of the padding, whatever its dtype has become.
    const Shape* shape = analysis().shape(element.value);
    if (!shape) return std::nullopt;
    Element summand = element;
    const Dim runner = summand.index[axis] = index_below("summand", (*shape)[axis]);
    for (summand = trail(analysis(), summand).back();
         summand.value->producer() && summand.value->producer()->is("Cast");)
      summand = trail(analysis(), {summand.value->producer()->input(0), summand.index}).back();
    if (summand.value != padding_ || summand.index[1] != runner) return std::nullopt;
    const Whose owner = whose({padding_, {summand.index[0], element.index[axis]}});
    if (owner == Whose::other) return std::nullopt;
    return owner == Whose::query ? tokens_to_query_ : tokens_to_key_;
  }

  std::optional<bool> is_nonnegative(const Dim& number) override {
    if (const auto known = Pointwise::is_nonnegative(number)) return known;
    const std::array<std::pair<Dim, int64_t>, 2> distances = {
        {{query_slot_ - index_[3], world_.slots},
         {tokens_to_query_ - tokens_to_key_, world_.tokens}}};
    for (const auto& [distance, now] : distances) {
      for (const int64_t sign : {1, -1}) {
        const std::optional<int64_t> offset = (number - distance * sign).value();
        if (!offset || *offset > INT32_MAX || *offset < -INT32_MAX) continue;
        samples_.insert({-sign * *offset, -sign * (*offset + 1)});
        return sign * now + *offset >= 0;
      }
    }
    return std::nullopt;
  }

  const Value* padding_;
  Shape shape_;
  Shape index_;
  Dim query_slot_;
  Dim tokens_to_query_ = fresh_dim("tokens to query");
  Dim tokens_to_key_ = fresh_dim("tokens to key");
  std::set<int64_t> samples_ = {-1, 0, 1};
  World world_{};
};

// Layers share their readers, so each pays only for the part of the mask that is its own.
struct Readers {
  struct Entry {
    const Value* padding;
    Shape scores;
    std::unique_ptr<Analysis> supposed;
    std::unique_ptr<MaskReader> reader;
  };

  SourceFinder sources;
  std::map<std::string, std::vector<Entry>> entries;
};

// A padding mask holds 0 and 1. That can be read off a boolean, and is the convention for an
// input that calls itself a mask; of any other input, only "not zero" is known to mean the same.
bool is_padding_mask(Analysis& analysis, const Value* input) {
  if (!input->is_input() || !analysis.shape(input) || analysis.shape(input)->size() != 2)
    return false;
  return analysis.dtype(input) == DType::boolean ||
         lowercase(input->name).find("mask") != std::string::npos ||
         std::ranges::all_of(input->uses(), [&](const Use& use) {
           return use.node->is("Shape") ||
                  (use.node->is("Cast") && analysis.dtype(use.node->output()) == DType::boolean);
         });
}

MaskReader& reader_for(Analysis& analysis, const MaskedScores& scores, const Value* padding) {
  const Shape shape = {scores.batch, scores.heads, scores.queries, scores.keys};
  auto& entries = analysis.cached<Readers>().entries[to_string(shape)];
  for (const Readers::Entry& entry : entries)
    if (entry.padding == padding && entry.scores == shape) return *entry.reader;

  // A padding mask has a column for each key. Exporters give its length a name of its own, so
  // the graph is read again with that name standing for the number of keys.
  std::unique_ptr<Analysis> supposed;
  if (const Shape* own = padding ? analysis.shape(padding) : nullptr;
      own && !(*own)[1].value() && !proved_at_most((*own)[1], scores.keys)) {
    supposed = std::make_unique<Analysis>(analysis.model());
    supposed->suppose(padding, {(*own)[0], scores.keys});
  }
  auto reader = std::make_unique<MaskReader>(supposed ? *supposed : analysis, scores, padding);
  return *entries
              .emplace_back(Readers::Entry{padding, shape, std::move(supposed), std::move(reader)})
              .reader;
}

}  // namespace

Outcome interpret_mask(Analysis& analysis, const MaskedScores& scores, MaskMeaning& meaning) {
  const Value* padding = nullptr;
  for (const MaskTerm& term : scores.terms) {
    const std::optional<Inputs> sources =
        analysis.cached<Readers>().sources.of(analysis, term.value);
    if (!sources)
      return Outcome::declined("unproven", text("the mask {} is computed by more than {} nodes",
                                                term.value, kMostAncestors));
    for (const Value* source : *sources) {
      if ((padding && source != padding) || !is_padding_mask(analysis, source))
        return Outcome::declined("mask", text("the mask {} depends on {} ({}), and only one "
                                              "[batch, keys] padding mask is understood",
                                              term.value, source, analysis.type(source)));
      padding = source;
    }
  }
  GRAFT_TRY(reader_for(analysis, scores, padding).read(scores, meaning));
  if (meaning.padding && equal(analysis.shape(padding)->front(), scores.batch) != Truth::yes)
    return Outcome::declined("unproven", text("{} ({}) is not proved to have the batch {}", padding,
                                              analysis.type(padding), scores.batch));
  return Outcome::ok();
}

}  // namespace graft
