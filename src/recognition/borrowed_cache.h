#pragma once

#include <vector>

#include "recognition/attention.h"

// A layer *borrows* a cache if its keys and values are just the present ones of another layer.
namespace graft {

/// The attentions that borrow the cache of `owner`. Each is given that cache, with its own way of
/// reading it.
std::vector<Attention> borrowers_of(Analysis& analysis, const Attention& owner);

/// If the attention borrows the cache of a GroupQueryAttention, gives it that cache and returns
/// the node.
const Node* absorb_borrowed_cache(Analysis& analysis, Attention& attention);

}  // namespace graft
