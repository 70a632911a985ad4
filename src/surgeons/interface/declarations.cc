// Surgeons that only change what the file says about its inner values.
#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

// `change` says whether it changed the value's declaration.
template <class Graphs, class Change>
size_t count_changes(const Graphs& graphs, Change change) {
  size_t count = 0;
  for (const Graph* graph : graphs)
    for (const Value* value : values_of(*graph)) count += change(*value) ? 1U : 0U;
  return count;
}

// A name that the file already gives a size yields only to a number.
void complete(Type& declared, const Type& inferred) {
  if (declared.dtype == DType::undefined) declared.dtype = inferred.dtype;
  if (!declared.shape) declared.shape = inferred.shape;
  if (inferred.shape && declared.shape->size() == inferred.shape->size()) {
    for (size_t axis = 0; axis < inferred.shape->size(); ++axis) {
      Dim& size = (*declared.shape)[axis];
      const Dim& known = (*inferred.shape)[axis];
      if (mentions(size, Symbol::Kind::blank) || (known.value() && !size.value())) size = known;
    }
  }
}

bool record_inferred(Edit& edit, const Value& value) {
  const Type inferred = declarable(edit.analysis().type(&value));
  if (!value.producer() || inferred.dtype == DType::undefined) return false;
  if (value.is_output() || value.listed_at)
    return redeclare(edit, value, [&](Type& declared) { complete(declared, inferred); });
  Type type = value.declared.type;
  type.dtype = inferred.dtype;
  complete(type, inferred);
  edit.declare(&value, std::move(type));
  return true;
}

void infer(Rewriter& rewriter) {
  edit_model(rewriter, [&](Edit& edit) {
    edit.count_as(count_changes(graphs_under(edit.graph()),
                                [&](const Value& value) { return record_inferred(edit, value); }));
  });
}

void remove_types(Rewriter& rewriter) {
  restructure_model(rewriter, [&](Edit& edit) {
    const std::vector<Graph*> graphs = all_graphs(rewriter.model());
    size_t count = count_changes(graphs, [&](const Value& value) {
      edit.undeclare(&value);
      return value.listed_at.has_value();
    });
    for (const Graph* graph : graphs) {
      edit.drop_stray_infos(*graph);
      count += graph->stray_infos.size();
    }
    edit.count_as(count);
  });
}

void remove_sizes(Rewriter& rewriter) {
  restructure_model(rewriter, [&](Edit& edit) {
    edit.count_as(count_changes(all_graphs(rewriter.model()), [&](const Value& value) {
      Type type = value.declared.type;
      if (!value.listed_at || value.is_input() || !std::exchange(type.shape, std::nullopt))
        return false;
      edit.declare(&value, std::move(type));
      return true;
    }));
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
