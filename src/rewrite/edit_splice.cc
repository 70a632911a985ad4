// Staging the copy of a graph.
#include <algorithm>

#include "graft/edit.h"
#include "io/limits.h"
#include "ir/copy.h"
#include "ir/walk.h"
#include "ops/schema_version.h"
#include "rewrite/changes.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

// Leaves the copier from any depth.
struct SpliceRefusal : std::exception {
  explicit SpliceRefusal(Outcome why) : outcome(std::move(why)) {}

  Outcome outcome;
};

void check_nesting(const Graph& graph) {
  size_t depth = 0;
  for (const Node* holder = graph.parent(); holder; holder = holder->graph().parent()) ++depth;
  if (depth > kDeepestNesting)
    throw SpliceRefusal(Outcome::declined(
        "malformed", text("graphs would be nested more than {} deep", kDeepestNesting)));
}

void check_results(const Node& holder) {
  for (const Graph* nested : holder.subgraphs())
    if (std::ranges::count(nested->sink().inputs(), nullptr) > 0)
      throw SpliceRefusal(
          Outcome::declined("malformed", "a nested graph returns an input that it omits"));
}

// The operator has to mean in `home` what it means in `source`.
void agree_on_opset(OpId op, const Opsets& source, const Opsets& home, ModelChanges& changes) {
  const int64_t own = source.version(op.domain), imported = home.version(op.domain);
  if (imported == 0) {
    if (std::ranges::count(changes.imports, op.domain, &Opsets::Import::domain) == 0)
      changes.imports.push_back({std::string(op.domain), std::max<int64_t>(own, 1)});
  } else if (own != 0 && own != imported &&
             definition_version(op, source) != definition_version(op, home)) {
    throw SpliceRefusal(Outcome::declined(
        "opset", text("{} of opset {}, which is defined otherwise in the model's opset {}", op, own,
                      imported)));
  }
}

}  // namespace

Outcome Edit::splice(const Splice& splice, Inputs& results) {
  ModelChanges& staged = changes();
  Graph& home = root_.graph();
  Names& names = engine_.names();
  NodeCopier copier({
      .on_value =
          [&](const Value& original, Value& copy) {
            copy.name = names.for_value(splice.prefix + original.name);
            if (&copy.graph() != &home) staged.discarded.push_back(&copy);
          },
      .on_node =
          [&](const Node& original, Node& copy) {
            agree_on_opset(original.op(), original.graph().opsets(), home.opsets(), staged);
            check_results(copy);
            if (!original.name.empty()) copy.name = names.for_node(splice.prefix + original.name);
            staged.spliced.insert(&copy);
            if (splice.on_copy) splice.on_copy(original, copy);
          },
      .resolve = [&](const std::string& reference) -> const Attribute* {
        const auto found = std::ranges::find(splice.attributes, reference, &Attribute::name);
        return found == splice.attributes.end() ? nullptr : &*found;
      },
      .on_graph =
          [&](const Graph& copy) {
            staged.subgraphs.push_back(writable(&copy));
            check_nesting(copy);
          },
  });

  for (const Value* weight : splice.graph.initializers()) {
    if (!weight->initializer())
      return Outcome::declined("malformed", text("{} is a sparse initializer", weight));
    copier.bind(weight, writable(constant(*weight->initializer(), splice.prefix + weight->name)));
  }
  const std::vector<Value*>& inputs = splice.graph.inputs();
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Value* argument = slot < splice.arguments.size() ? splice.arguments[slot] : nullptr;
    if (argument || !inputs[slot]->initializer()) copier.bind(inputs[slot], writable(argument));
  }
  try {
    for (const Node* node : splice.graph.nodes()) nodes_.push_back(&copier.copy_node(*node, home));
  } catch (const SpliceRefusal& refusal) {
    return refusal.outcome;
  }

  results.clear();
  for (const Value* returned : splice.graph.sink().inputs()) {
    const Value* result = copier.copy_of(returned);
    // An argument has a name of its own, and so has a result that is returned twice.
    if (result && (!returned->producer() || &returned->graph() != &splice.graph ||
                   std::ranges::count(results, result) > 0)) {
      result = node("Identity", {result}, {}, {true}).output();
      staged.spliced.insert(result->producer());
      if (home.opsets().version() == 0)
        agree_on_opset("Identity", splice.graph.opsets(), home.opsets(), staged);
    }
    results.push_back(result);
  }
  return Outcome::ok();
}

}  // namespace graft
