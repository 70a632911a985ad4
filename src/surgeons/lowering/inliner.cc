#include "surgeons/lowering/inliner.h"

#include <utility>

#include "ir/walk.h"

namespace graft::lowering {
namespace {

bool lost_an_input(const Node& original, const Node& copy) {
  for (size_t slot = 0; slot < original.input_count(); ++slot)
    if (original.input(slot) && !copy.input(slot)) return true;
  return false;
}

[[noreturn]] void throw_refusal(const Node& call, const Function& callee, const Outcome& outcome) {
  const auto& reason = outcome.reason();
  if (reason.code != "opset") throw Error(text("cannot inline {}: {}", call, reason.message));
  throw Error(text("cannot inline {}: {} uses {}", call, describe(callee), reason.message),
              "export the function and the model with one opset");
}

class Inliner {
 public:
  Inliner(Rewriter& rewriter, FunctionCalls& calls) : rewriter_(rewriter), calls_(calls) {}

  Inlined run() {
    for (const Graph* graph : graphs_under(rewriter_.model().graph()))
      for (const Node* outermost : graph->nodes()) expand_fully(*outermost);
    std::erase_if(done_.deprived, [](const Node* node) { return !node->is_linked(); });
    return std::move(done_);
  }

 private:
  void expand_fully(const Node& outermost) {
    // New names start with that of the outermost call only, or they would grow with the nesting.
    const std::string prefix = label(outermost) + "/";
    for (pending_ = {&outermost}; !pending_.empty();) {
      const Node& node = *pending_.back();
      pending_.pop_back();
      const Function* callee = node.is_linked() ? calls_.callee_of(node) : nullptr;
      if (!callee) continue;
      calls_.check_coverage(node, *callee);
      std::ignore = rewriter_.restructure(
          node, [&](Match&, Edit& edit) { return expand(edit, node, *callee, prefix); });
      ++done_.calls;
    }
  }

  Outcome expand(Edit& edit, const Node& call, const Function& callee, const std::string& prefix) {
    edit.insist();
    edit.count_as(1);
    Attributes attributes = call.attributes;
    attributes.insert(attributes.end(), callee.defaults.begin(), callee.defaults.end());
    const Edit::Splice body = {
        *callee.body, call.inputs(), std::move(attributes), prefix,
        [&](const Node& original, const Node& copy) { note_copy(original, copy); }};
    Inputs results;
    if (const Outcome outcome = edit.splice(body, results); !outcome)
      throw_refusal(call, callee, outcome);
    for (size_t slot = 0; slot < call.output_count(); ++slot) {
      if (!call.output_is_used(slot)) continue;
      if (!results.at(slot))
        throw Error(
            text("cannot inline {}: {} would be an input that it omits", call, call.output(slot)));
      GRAFT_TRY(edit.replace(call.output(slot), results[slot]));
    }
    edit.discard(call);
    return Outcome::ok();
  }

  void note_copy(const Node& original, const Node& copy) {
    // What is passed as an attribute multiplies in ways that no count beforehand sees.
    weight_ += weight_of(copy);
    if (weight_ > kMostInlinedNodes) throw_too_large();
    done_.nodes.insert(&copy);
    if (lost_an_input(original, copy)) done_.deprived.push_back(&copy);
    pending_.push_back(&copy);
  }

  Rewriter& rewriter_;
  FunctionCalls& calls_;
  Inlined done_;
  uint64_t weight_ = 0;
  std::vector<const Node*> pending_;
};

}  // namespace

Inlined inline_calls(Rewriter& rewriter, FunctionCalls& calls) {
  if (rewriter.model().functions.empty()) return {};
  calls.check_expansion();
  return Inliner(rewriter, calls).run();
}

}  // namespace graft::lowering
