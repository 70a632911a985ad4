#pragma once

#include "analysis/analysis.h"

// What a product or a lookup is for, told from where its result goes. A wrong answer costs size or
// accuracy, and cannot make a model compute something else.
namespace graft::weights {

/// Its largest results pick experts, so a small error changes which ones run.
bool routes(const Node& product, int64_t results);

/// It gives the values of an attention.
bool gives_values(const Node& product);

/// Its results leave the model through no further weights, as logits do.
bool gives_outputs(const Node& product);

/// Its rows become activations. Those of other tables are angles, masks or numbers to compare.
bool embeds(Analysis& analysis, const Node& lookup);

}  // namespace graft::weights
