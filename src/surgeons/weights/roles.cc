#include "surgeons/weights/roles.h"

#include "graft/questions.h"
#include "graft/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"
#include "surgeons/weights/reach.h"

namespace graft::weights {
namespace {

bool comes_from_softmax(const Value* value) {
  constexpr int kMostSteps = 5;
  for (int step = 0; value && value->producer() && step < kMostSteps; ++step) {
    const Node& node = *value->producer();
    if (node.is("Softmax")) return true;
    if (!passes_on(node, 0) && !node.is("Where") && !node.is("Dropout")) return false;
    value = node.input(node.is("Where") ? 2 : 0);
  }
  return false;
}

// By one number for each row, or by a constant, as a norm does.
bool only_scales(Analysis& analysis, const Node& product, size_t slot) {
  const Value* other = product.input(1 - slot);
  const Shape* shape = analysis.shape(other);
  return other == product.input(slot) || analysis.constant(other) || !shape || shape->empty() ||
         shape->back().value() == 1;
}

}  // namespace

bool routes(const Node& product, int64_t results) {
  // The largest of more than these are tokens or classes.
  constexpr int64_t kMostExperts = 1024;
  return results <= kMostExperts && reaches(product, [](const Node& node, size_t slot) {
           if ((node.op_type == "MoE" || node.op_type == "QMoE") && slot == 1) return Next::found;
           if (node.is("TopK") && slot == 0) return Next::found;
           const bool scores = node.is("Softmax") || node.is("Sigmoid") || node.is("Add");
           return passes_on(node, slot) || scores ? Next::follow : Next::stop;
         });
}

bool gives_values(const Node& product) {
  return reaches(product, [](const Node& node, size_t slot) {
    if (is_attention(node) && slot == gqa::kValue) return Next::found;
    if (node.is("MatMul") && slot == 1 && comes_from_softmax(node.input(0))) return Next::found;
    const bool caches = node.is("TensorScatter") || node.is("ScatterND");
    return passes_on(node, slot) || node.is("Add") || caches ? Next::follow : Next::stop;
  });
}

bool gives_outputs(const Node& product) {
  return reaches(product, [](const Node& node, size_t slot) {
    if (is_sink(node)) return Next::found;
    const bool keeps_size =
        has_trait(node.op(), Trait::elementwise) || node.is("LogSoftmax") || node.is("Softmax");
    return passes_on(node, slot) || keeps_size ? Next::follow : Next::stop;
  });
}

bool embeds(Analysis& analysis, const Node& lookup) {
  return !reaches(lookup, [&](const Node& node, size_t slot) {
    const bool rotates = node.op_type == "RotaryEmbedding" && slot > 0;
    const bool is_exact = has_trait(node.op(), Trait::predicate) || node.is("Sin") ||
                          node.is("Cos") || node.is("Softmax") ||
                          (is_cast(node) && slot == 0 && !is_float_cast(analysis, node));
    if (rotates || is_exact || (is_attention(node) && slot > gqa::kValue)) return Next::found;
    if (node.is("Mul")) return only_scales(analysis, node, slot) ? Next::follow : Next::found;
    const bool adds = node.is("Add") || node.is("Sub") || node.is("Neg") || node.is("Where");
    return passes_on(node, slot) || adds ? Next::follow : Next::stop;
  });
}

}  // namespace graft::weights
