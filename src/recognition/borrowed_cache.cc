#include "recognition/borrowed_cache.h"

#include <algorithm>

#include "ops/operators.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

constexpr size_t kMostCopies = 512;

// The nodes that may weight a copy of `values`. This only proposes them.
std::vector<const Node*> weighers_of(const Value* values) {
  std::vector<const Node*> weighers;
  Inputs copies = {values};
  for (size_t i = 0; i < std::min(copies.size(), kMostCopies); ++i) {
    for (const auto& [reader, slot] : copies[i]->uses()) {
      if (&reader->graph() != &values->graph() || !reader->output()) continue;
      if (reader->is("MatMul") ? slot == 1
                               : slot == 2 && (reader->is("Attention") || reader->is(mha::kOp)))
        weighers.push_back(reader);
      if (slot == 0 && (has_trait(reader->op(), Trait::moves_data) || reader->is("Cast")))
        copies.push_back(reader->output());
    }
  }
  return weighers;
}

std::vector<Element> sources_of(Analysis& analysis, const Heads& heads) {
  return trail(analysis, {heads.value, heads.sizes.index(heads.layout, heads.sizes.variables())});
}

// If `heads` are the present of `cache`, notes the values through which they are read.
bool trace_to_present(Analysis& analysis, const Heads& heads, Cache& cache) {
  cache.own_reads = heads.path;
  for (const Element& source : sources_of(analysis, heads)) {
    cache.own_reads.push_back(source.value);
    if (source == Element{cache.present, heads.sizes.variables()})
      return analysis.type(cache.present).shape == heads.sizes.shape(HeadLayout::by_head);
  }
  return false;
}

bool borrow(Analysis& analysis, Attention& attention, Cache keys, Cache values) {
  const Shape* past = analysis.shape(keys.past);
  // Without a past input, the operator's own triangle starts at the first key.
  if (attention.has_cache() || attention.scores.causal || !past || past->size() != 4 ||
      (*past)[2] + attention.scores.queries != attention.scores.keys ||
      !trace_to_present(analysis, attention.key, keys) ||
      !trace_to_present(analysis, attention.value, values))
    return false;
  attention.key_cache = std::move(keys);
  attention.value_cache = std::move(values);
  attention.past_length = (*past)[2];
  attention.key.sizes.tokens = attention.value.sizes.tokens = attention.scores.queries;
  return true;
}

}  // namespace

std::vector<Attention> borrowers_of(Analysis& analysis, const Attention& owner) {
  std::vector<Attention> borrowers;
  if (!owner.key_cache.present || !owner.value_cache.present) return borrowers;
  for (const Node* last : weighers_of(owner.value_cache.present)) {
    Attention other;
    if (last == owner.last || !read_attention(analysis, *last, other) ||
        !borrow(analysis, other, owner.key_cache, owner.value_cache))
      continue;
    absorb_blind_rows(analysis, other);
    borrowers.push_back(std::move(other));
  }
  return borrowers;
}

const Node* absorb_borrowed_cache(Analysis& analysis, Attention& attention) {
  const Node* lender = sources_of(analysis, attention.key).back().value->producer();
  const bool lends = lender && lender->is(gqa::kOp) &&
                     lender->int_or("sliding_window_cache", 0) == 0 &&
                     borrow(analysis, attention, {lender->input(gqa::kPastKey), lender->output(1)},
                            {lender->input(gqa::kPastValue), lender->output(2)});
  return lends ? lender : nullptr;
}

}  // namespace graft
