#include "recognition/mask.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/strings.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "recognition/pointwise.h"

// The claim: at every size, in every batch row and head, and for every pattern of padding, a real
// query sees exactly the keys that the `MaskMeaning` says. Running the mask on a few inputs could
// not show that: under 4096 tokens, a window of 4096 looks like none.
//
// A finite table proves it, in four steps.
//
// 1. `Pointwise` works out one element of the mask, with variables for its row, head, query and
//    key. What sizes alone do not settle, it has to ask `MaskReader`. That answers from a `World`
//    of three facts, or else refuses, and the proof ends. So if there is an answer, the element
//    depends on nothing but those facts.
// 2. Two of the facts are distances from the query back to the key, and the only question that is
//    answered about either is whether it reaches some constant. Those thresholds cut the integers
//    into intervals. Worlds whose distances lie in the same intervals get the same answer to each
//    question, so they take the same path through the graph and end in the same number.
// 3. Each question adds the integers on both sides of its threshold to the samples, and the mask is
//    read again until no new sample appears. The samples then hold every end of every interval.
//    Wherever a real query and a key can fall, the table has a world that stands for them.
// 4. A meaning is guessed from the table, and checked against every row. Its own thresholds, 0 and
//    the window, lie between samples too, so it is as constant on each interval as the mask is.
//    To agree on the table is therefore to agree everywhere.
//
// Taken on trust, since the graph does not state it:
//
// - The one input that the mask reads is a padding mask, so results at its zeros do not matter.
//   Only queries at a non-zero are examined, each of which is also the key in its own slot. Nothing
//   is proved of the others, even if the input turns out to hide no key, as a flag that picks each
//   query's kind of attention would.
// - That input has one column for each key (`reader_for`), and holds only 0 and 1 if its name says
//   "mask" (`is_padding_mask`). Segment numbers under such a name would be read as padding.
// - Adding `kMaskingScore` or less hides a key, so no score is large enough to make up for it.
// - Arithmetic on positions does not overflow int32.

namespace graft {
namespace {

// These bound the work. Beyond them the mask is declined.
constexpr size_t kMostAncestors = 2048;
constexpr size_t kMostSamples = 24;

// All that a mask may depend on, for one real query and one key.
struct World {
  bool key_is_real;
  int64_t slots;   // How far the key is before the query; negative if it comes after.
  int64_t tokens;  // The same, counting real tokens only.
};

// The inputs whose elements, and not only whose sizes, a mask is computed from. This only proposes
// the padding input: the reader refuses an element of any other, so a miss here proves nothing
// false.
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

// Builds the table of worlds, and reads a meaning from it. `padding` is null if the mask reads no
// input. Samples and remembered elements carry over from one mask to the next, which is sound
// because more samples only cut the intervals finer.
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
    // Step 3. A new sample can take another branch of a Where and meet further thresholds there, so
    // only the table of a round that added no sample is complete.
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

  // A world that cannot occur costs at most a needless decline, but a missing one would make the
  // proof false. So one is left out only if it is impossible:
  // - The sizes are proved too small for its distance. An interval of which some part can occur
  //   keeps its end that is nearer to 0.
  // - Between two real tokens, the count has the sign of the distance in slots, and is no larger.
  //   Both distances share one set of samples, so two intervals that hold such a pair also have
  //   such a pair of ends. For a padded key, every count is tried.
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

  // Step 1. Clears `visible` if a term hides the key in this world. Each term must come out as a
  // plain number: one that still holds a variable differs among the pairs that the world stands
  // for.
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

  // Step 4. The first loop only guesses, and the second is the proof. The guess is padding if a
  // padded key is hidden at a distance where another key is seen, and causal unless a later key is
  // seen. The window is the nearest distance at which an earlier key is hidden with no padding
  // about; rows ascend by distance, so that is where an interval starts.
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

  // Whether `element` is the padding of the key, of the query, or of neither. A world says nothing
  // of any other token or batch row.
  enum class Whose : uint8_t { key, query, other };
  Whose whose(const Element& element) const {
    if (element.value != padding_ || element.index[0] != index_[0]) return Whose::other;
    if (element.index[1] == query_slot_) return Whose::query;
    return element.index[1] == index_[3] ? Whose::key : Whose::other;
  }

  // The three questions that `Pointwise` can ask follow. First: is this token real?
  std::optional<Dim> input_element(const Element& element) override {
    const Whose owner = whose(element);
    if (owner == Whose::other) return std::nullopt;
    return Dim(owner == Whose::query || world_.key_is_real);
  }

  // How many real tokens are there up to this one? The answer is a symbol, so that nothing can be
  // decided from it but through the difference of the query's and the key's, which is `tokens`.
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

  // Step 2. Every comparison comes here. Unless it holds or fails at all sizes, it must have the
  // form `sign * distance + offset >= 0`. The two samples are the last distance at which that holds
  // and the first at which it fails.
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
  Shape index_;     // Variables for the batch row, head, query and key.
  Dim query_slot_;  // The query's place among the keys, of which the queries are the last.
  Dim tokens_to_query_ = fresh_dim("tokens to query");
  Dim tokens_to_key_ = fresh_dim("tokens to key");
  // Later keys, the query's own slot and earlier keys are told apart even if the mask never asks.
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
