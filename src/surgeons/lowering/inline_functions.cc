#include <algorithm>
#include <map>
#include <set>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "ops/schema.h"
#include "rewrite/interface.h"
#include "surgeons/lowering/inliner.h"
#include "surgeons/lowering/lowering.h"

namespace graft::surgeons {
namespace {

using namespace lowering;

std::vector<const Node*> all_nodes(const Model& model) {
  std::vector<const Node*> nodes;
  for (const Graph* graph : graphs_under(model.graph()))
    for (const Node* node : graph->nodes()) nodes.push_back(node);
  return nodes;
}

// The nodes whose lowering is part of inlining: graft's stands in for a carried body, and a node
// behind a call cannot be lowered until the body has shown what types it reads.
std::unordered_set<const Node*> lowered_with_calls(Rewriter& rewriter, const FunctionCalls& calls) {
  std::unordered_set<const Node*> chosen;
  if (rewriter.model().functions.empty()) return chosen;
  const auto is_obscure = [&](const Value* input) {
    const Type& type = rewriter.analysis().type(input);
    return input && (type.dtype == DType::undefined || !type.shape);
  };
  for (const Node* node : all_nodes(rewriter.model()))
    if (find_runtime_lowering(*node) &&
        (calls.definition_of(*node) || std::ranges::any_of(node->inputs(), is_obscure)))
      chosen.insert(node);
  return chosen;
}

void check_omitted_inputs(Rewriter& rewriter, const Inlined& inlined) {
  for (const Node* node : inlined.deprived) {
    if (!is_standard(node->op(), node->graph().opsets())) continue;
    if (const auto violation = schema_violation(rewriter.analysis().of(*node)))
      throw Error(
          text("cannot inline a call that omits an input which {} needs: {}", *node, *violation));
  }
}

bool is_portable(const Node& node) {
  const Opsets& opsets = node.graph().opsets();
  const bool is_too_new = node.op().domain.empty() && opsets.version() > newest_known_opset();
  return is_standard(node.op(), opsets) || (is_too_new && !find_runtime_lowering(node));
}

// The nodes that are left, by operator and reason.
class Leftovers {
 public:
  void add(const Node& node, const std::string& code, const std::string& why) {
    Group& group = groups_[{to_string(node.op()), code}];
    if (group.count++ == 0) group = {1, quote(label(node)), why};
  }

  void throw_if_any() const {
    if (groups_.empty()) return;
    std::string message = "operators that are not standard ONNX are left:";
    for (const auto& [key, group] : groups_) {
      const std::string others = group.count > 1 ? text(" and {} more", group.count - 1) : "";
      message += text("\n  {} at {}{}: {}", key.first, group.first, others, group.why);
    }
    throw Error(message, "export the model without them, or with functions that define them");
  }

 private:
  struct Group {
    size_t count = 0;
    std::string first;
    std::string why;
  };

  std::map<std::pair<std::string, std::string>, Group> groups_;
};

void lower_or_refuse(Rewriter& rewriter, const std::unordered_set<const Node*>& permitted) {
  Leftovers leftovers;
  for (const Node* node : all_nodes(rewriter.model())) {
    if (!node->is_linked() || is_portable(*node)) continue;
    const Lowering* lowering = find_runtime_lowering(*node);
    if (!lowering) {
      leftovers.add(*node, {}, "the model has no body for it, and graft no lowering");
      continue;
    }
    // Even where it is not permitted, so that the error can say whether it would help.
    const Outcome outcome = lower(rewriter, *node, [&](Match& m, Edit& edit) {
      GRAFT_TRY(lowering->rewrite(m, edit));
      if (permitted.contains(node)) return Outcome::ok();
      return m.decline("no-body", "the model has no body for it; run LowerRuntimeOperators first");
    });
    if (!outcome)
      leftovers.add(*node, outcome.reason().code,
                    text("{} [{}]", outcome.reason().message, outcome.reason().code));
  }
  leftovers.throw_if_any();
}

void drop_unused_imports(Edit& edit) {
  const Model& model = edit.graph().model();
  std::set<std::string_view> used = {"", "ai.onnx"};
  for (const Node* node : all_nodes(model)) used.insert(node->domain);
  size_t count = 0;
  for (const Opsets::Import& import : model.opsets.imports) {
    if (used.contains(import.domain)) continue;
    edit.remove_import(import.domain);
    ++count;
  }
  edit.count_as(count);
}

void inline_all(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  FunctionCalls calls(model);
  std::unordered_set<const Node*> to_lower = lowered_with_calls(rewriter, calls);
  Inlined inlined = inline_calls(rewriter, calls);
  restructure_model(rewriter, [&](Edit& edit) {
    for (const auto& function : model.functions) edit.remove_function(*function);
    // A function that goes counts as a change, unless a call has counted for it.
    edit.count_as(model.functions.size() - std::min(inlined.calls, model.functions.size()));
  });
  check_omitted_inputs(rewriter, inlined);
  to_lower.merge(inlined.nodes);
  lower_or_refuse(rewriter, to_lower);
  restructure_model(rewriter, drop_unused_imports);
}

}  // namespace

Surgeon inline_model_local_functions() {
  return {.name = "InlineModelLocalFunctions",
          .summary =
              "Replaces every call of a model-local function by its body, and fails unless "
              "only standard operators are left.",
          .run = inline_all};
}

}  // namespace graft::surgeons
