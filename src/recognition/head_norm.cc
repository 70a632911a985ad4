#include "recognition/head_norm.h"

#include "graft/questions.h"
#include "ir/walk.h"

namespace graft {

const Node* norm_of_last_axis(Analysis& analysis, const Value* value) {
  const Node* norm = value->producer();
  if (!norm || value != norm->output() || has_attribute_references(*norm) ||
      !(norm->is("RMSNormalization") || norm->is("SimplifiedLayerNormalization") ||
        norm->is("LayerNormalization")) ||
      !is_last_axis(analysis, norm->int_or("axis", -1), norm->input(0)))
    return nullptr;
  for (const Value* parameter : {norm->input(1), norm->input(2)})
    if (const Shape* shape = analysis.shape(parameter); parameter && (!shape || shape->size() != 1))
      return nullptr;
  return norm;
}

}  // namespace graft
