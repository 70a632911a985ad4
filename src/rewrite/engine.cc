#include "rewrite/engine.h"

#include <algorithm>

#include "analysis/flags.h"
#include "graft/observer.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "ops/schema.h"
#include "rewrite/commit.h"
#include "rewrite/example.h"
#include "rewrite/matcher.h"

namespace graft {
namespace {

// One sweep in topological order does nearly everything, and a second confirms it. Rules that
// go on beyond these limits undo each other.
constexpr int kMostSweeps = 32;
constexpr size_t kMostRewritesFromOneNode = 10000;

constexpr int64_t kOldestOpset = 7;

Outcome check_opset(const Node& site) {
  const int64_t opset = site.graph().opsets().version();
  // A graph of nothing but custom operators need not import the default domain.
  if (opset == 0 || (opset >= kOldestOpset && opset <= newest_known_opset())) return Outcome::ok();
  return Outcome::declined(
      "opset", text("the model uses opset {}, and graft knows what operators mean in {} to {}",
                    opset, kOldestOpset, newest_known_opset()));
}

std::vector<const Node*> matched_nodes(const std::vector<Match::Binding>& bindings) {
  std::vector<const Node*> nodes;
  for (const Match::Binding& binding : bindings)
    if (binding.node) nodes.push_back(binding.node);
  return nodes;
}

[[noreturn]] void throw_endless(const std::string& surgeon) {
  throw Error(text("{} does not finish: its rules keep rewriting their own results", surgeon));
}

}  // namespace

std::vector<Graph*> rewritable_graphs(Model& model) {
  std::vector<Graph*> graphs = graphs_under(model.graph());
  for (const auto& function : model.functions) {
    const OpId op(function->name, function->domain);
    if (op.domain.empty() || op.domain == kMicrosoftDomain) continue;
    for (Graph* graph : graphs_under(*function->body)) graphs.push_back(graph);
  }
  return graphs;
}

SurgeonReport Engine::run(const Surgeon& surgeon, const Options& options) {
  options_ = &options;
  report_ = {surgeon.name};
  illustrated_.clear();
  if (settings_.observer) settings_.observer->checkpoint();
  if (!surgeon.rules.empty()) run_rules(surgeon);
  if (surgeon.run) surgeon.run(*this);
  modified_ = modified_ || report_.applied > 0;
  return std::move(report_);
}

std::vector<std::string> Engine::finish() {
  if (modified_) {
    for (Graph* graph : all_graphs(model_)) graph->stray_infos.clear();
    rename_shadowing_values(model_);
  }
  return std::move(warnings_);
}

void Engine::run_rules(const Surgeon& surgeon) {
  RuleIndex rules;
  for (const Rule& rule : surgeon.rules)
    for (const OpId op : root_operators(rule.pattern)) rules.emplace(op.type, &rule);
  for (int sweeps = 0; sweeps < kMostSweeps; ++sweeps) {
    const size_t before = report_.applied;
    report_.declines.clear();  // Only those that stand at the end are news.
    for (Graph* graph : rewritable_graphs(model_)) sweep(*graph, rules);
    if (report_.applied != before) continue;
    if (settings_.observer && settings_.observer->wants_near_misses()) explain_near_misses(rules);
    return;
  }
  throw_endless(surgeon.name);
}

void Engine::explain_near_misses(const RuleIndex& rules) {
  std::set<std::string> explained;
  for (const Decline& known : report_.declines) explained.insert(known.site);
  for (Graph* graph : rewritable_graphs(model_)) {
    for (Node* node : graph->nodes()) {
      if (explained.contains(label(*node))) continue;
      for (auto [entry, end] = rules.equal_range(node->op_type); entry != end; ++entry) {
        const std::optional<Outcome> miss = near_miss(*node, *entry->second);
        if (!miss) continue;
        decline(*node, *miss);
        break;
      }
    }
  }
}

// The rule is run on an edit that is then dropped, so that a site is reported only if the one
// wrong operator is all that stands in the way.
std::optional<Outcome> Engine::near_miss(Node& node, const Rule& rule) {
  std::optional<Outcome> miss;
  for_each_near_match(rule.pattern, node, analysis(), [&](const auto& bindings, const Slip& slip) {
    Match match(*this, node, bindings);
    Edit edit(*this, node);
    if (rule.rewrite(match, edit))
      miss = Outcome::declined(
          "near-miss", text("it would apply with {} in place of {}", slip.needed, *slip.found));
    return miss.has_value();
  });
  return miss;
}

void Engine::sweep(Graph& graph, const RuleIndex& rules) {
  for (Node* start : graph.nodes()) {
    const size_t before = report_.applied;
    for (added_ = {start}; !added_.empty();) {
      Node* node = added_.back();
      added_.pop_back();
      if (node->is_linked()) visit(*node, rules);
      if (report_.applied - before > kMostRewritesFromOneNode) throw_endless(report_.name);
    }
  }
}

void Engine::visit(Node& node, const RuleIndex& rules) {
  std::optional<Outcome> furthest;
  int best_progress = -1;
  for (auto [entry, end] = rules.equal_range(node.op_type); entry != end; ++entry) {
    const Rule& rule = *entry->second;
    const bool applied = for_each_match(rule.pattern, node, analysis(), [&](const auto& bindings) {
      Match match(*this, node, bindings);
      const Outcome outcome = attempt(match, rule.rewrite, &rule, bindings);
      if (!outcome && match.progress() > best_progress) {
        best_progress = match.progress();
        furthest = outcome;
      }
      return static_cast<bool>(outcome);
    });
    if (applied) return;
  }
  if (furthest) decline(node, *furthest);
}

Outcome Engine::attempt(Match& match, const Rewrite& rewrite, const Rule* rule,
                        const std::vector<Match::Binding>& bindings) {
  if (settings_.observer) settings_.observer->checkpoint();
  GRAFT_TRY(check_opset(match.root()));
  GRAFT_TRY(check_flags(analysis()));
  Edit edit(*this, const_cast<Node&>(match.root()));
  GRAFT_TRY(rewrite(match, edit));
  Commit commit(edit);
  GRAFT_TRY(commit.check());

  const StagedRewrite staged = commit.describe(report_.name, matched_nodes(bindings));
  if (settings_.observer) settings_.observer->before_rewrite(staged);
  std::optional<ExampleRecorder> recorder;
  if (illustrated_.emplace(rule, match.root().op_type).second) recorder.emplace(staged);
  const std::vector<Node*> added = commit.apply();
  if (recorder) report_.examples.push_back(recorder->finish(added));
  added_.insert(added_.end(), added.rbegin(), added.rend());
  ++report_.applied;
  return Outcome::ok();
}

Outcome Engine::rewrite(const Node& site, const Rewrite& rewrite) {
  Match match(*this, site);
  Outcome outcome = attempt(match, rewrite, nullptr, {});
  added_.clear();
  if (!outcome) decline(site, outcome);
  return outcome;
}

Analysis& Engine::analysis() { return analysis_ ? *analysis_ : analysis_.emplace(model_); }

Names& Engine::names() { return names_ ? *names_ : names_.emplace(model_); }

void Engine::changed(size_t count) {
  if (count == 0) return;
  report_.applied += count;
  analysis_.reset();
  names_.reset();
  shared_.clear();
}

void Engine::decline(const Node& site, const Outcome& outcome) {
  report_.declines.push_back(
      {label(site), to_string(site.op()), outcome.reason().code, outcome.reason().message});
}

void Engine::remark(Remark remark) {
  if (exact() && remark.fidelity != Fidelity::exact)
    throw Error(text("{} is not exact: {}", report_.name, remark.message),
                "leave out --exact, or this surgeon");
  const auto same = std::ranges::find_if(report_.remarks, [&](const Remark& known) {
    return known.code == remark.code && known.message == remark.message;
  });
  if (same == report_.remarks.end()) {
    report_.remarks.push_back(std::move(remark));
  } else {
    same->sites += remark.sites;
  }
}

void Engine::warn(std::string message) {
  warnings_.push_back(text("{}: {}", report_.name, message));
}

}  // namespace graft
