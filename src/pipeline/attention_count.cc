#include "pipeline/attention_count.h"

#include "ir/walk.h"
#include "recognition/attention_outline.h"

namespace graft {

AttentionCount count_attentions(const Model& model) {
  AttentionCount count;
  for (const Graph* graph : all_graphs(model)) {
    for (const Node* node : graph->nodes()) {
      const std::string_view domain = node->op().domain;
      if ((domain.empty() || domain == kMicrosoftDomain) && node->op_type.ends_with("Attention"))
        ++count.fused;
      if (node->is("Softmax") && product_weighted_by(*node)) ++count.spelled_out;
    }
  }
  return count;
}

}  // namespace graft
