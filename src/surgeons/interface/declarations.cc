// Surgeons that only change what the file says about its inner values.
#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

// `change` says whether it changed the value's declaration.
template <class Change>
void change_each(Rewriter& rewriter, const std::vector<Graph*>& graphs, Change change) {
  size_t count = 0;
  for (Graph* graph : graphs)
    for (Value* value : values_of(*graph)) count += change(*value) ? 1U : 0U;
  rewriter.changed(count);
}

// A name that the file already gives a size yields only to a number.
bool complete(Type& declared, const Type& inferred) {
  const Type before = declared;
  if (declared.dtype == DType::undefined) declared.dtype = inferred.dtype;
  if (!declared.shape) declared.shape = inferred.shape;
  if (inferred.shape && declared.shape->size() == inferred.shape->size()) {
    for (size_t axis = 0; axis < inferred.shape->size(); ++axis) {
      Dim& size = (*declared.shape)[axis];
      const Dim& known = (*inferred.shape)[axis];
      if (mentions(size, Symbol::Kind::blank) || (known.value() && !size.value())) size = known;
    }
  }
  return declared != before;
}

void infer(Rewriter& rewriter) {
  change_each(rewriter, graphs_under(rewriter.model().graph()), [&](Value& value) {
    const Type inferred = declarable(rewriter.analysis().type(&value));
    if (!value.producer() || inferred.dtype == DType::undefined) return false;
    bool changed = false;
    if (!value.is_output() && !value.listed_at) {
      value.listed_at = UINT32_MAX;
      value.declared.type.dtype = inferred.dtype;
      changed = true;
    }
    for (Type* declared : declarations_of(value)) changed |= complete(*declared, inferred);
    return changed;
  });
}

void remove_types(Rewriter& rewriter) {
  for (Graph* graph : all_graphs(rewriter.model()))
    rewriter.changed(std::exchange(graph->stray_infos, {}).size());
  change_each(rewriter, all_graphs(rewriter.model()), [](Value& value) {
    if (!value.is_input()) value.declared = {};
    return std::exchange(value.listed_at, std::nullopt).has_value();
  });
}

void remove_sizes(Rewriter& rewriter) {
  change_each(rewriter, all_graphs(rewriter.model()), [](Value& value) {
    return value.listed_at && !value.is_input() &&
           std::exchange(value.declared.type.shape, std::nullopt).has_value();
  });
}

}  // namespace

Surgeon infer_shapes() {
  return {.name = "InferShapes",
          .summary = "Records the inferred type and shape of every inner value.",
          .run = infer};
}

Surgeon remove_shapes() {
  return {.name = "RemoveShapes",
          .summary = "Erases the recorded types and shapes of inner values.",
          .run = remove_types};
}

Surgeon remove_all_tensor_value_shapes() {
  return {.name = "RemoveAllTensorValueShapes",
          .summary = "Erases the recorded shapes of inner values, and keeps their element types.",
          .run = remove_sizes};
}

}  // namespace graft::surgeons
