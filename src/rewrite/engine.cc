#include "rewrite/engine.h"

#include <algorithm>

#include "analysis/flags.h"
#include "graft/observer.h"
#include "ir/walk.h"
#include "ops/schema.h"
#include "rewrite/commit.h"
#include "rewrite/example.h"

namespace graft {
namespace {

constexpr int64_t kOldestOpset = 7;

Outcome check_opset(int64_t opset) {
  // A graph of nothing but custom operators need not import the default domain.
  if (opset == 0 || (opset >= kOldestOpset && opset <= newest_known_opset())) return Outcome::ok();
  return Outcome::declined(
      "opset", text("the model uses opset {}, and graft knows what operators mean in {} to {}",
                    opset, kOldestOpset, newest_known_opset()));
}

std::vector<const Node*> matched_nodes(std::span<const Match::Binding> bindings) {
  std::vector<const Node*> nodes;
  for (const Match::Binding& binding : bindings)
    if (binding.node) nodes.push_back(binding.node);
  return nodes;
}

// Lets an edit stage standard operators in a graph that has none, and so imports no opset for them.
class ProvisionalImport {
 public:
  ProvisionalImport(Graph& graph, bool wanted)
      : opsets_(graph.opsets()), position_(opsets_.imports.size()) {
    constexpr int64_t kWhereNoneIsImported = 17;
    is_pending_ = wanted && opsets_.version() == 0;
    const int64_t of_model = graph.model().opsets.version();
    if (is_pending_) opsets_.imports.push_back({"", of_model ? of_model : kWhereNoneIsImported});
  }
  ProvisionalImport(const ProvisionalImport&) = delete;
  ProvisionalImport& operator=(const ProvisionalImport&) = delete;
  ~ProvisionalImport() {
    if (is_pending_ && position_ < opsets_.imports.size())
      opsets_.imports.erase(opsets_.imports.begin() + static_cast<ptrdiff_t>(position_));
  }

  void keep_if_needed_by(const std::vector<Node*>& nodes) {
    is_pending_ = is_pending_ && std::ranges::none_of(nodes, [](const Node* node) {
                    return node->op().domain.empty();
                  });
  }

 private:
  Opsets& opsets_;
  size_t position_;
  bool is_pending_;
};

}  // namespace

std::vector<std::string> Engine::finish() {
  if (modified_) {
    for (Graph* graph : all_graphs(model_)) graph->stray_infos.clear();
    rename_shadowing_values(model_);
  }
  return std::move(warnings_);
}

Outcome Engine::check_model_is_understood(const Node& site) {
  GRAFT_TRY(check_opset(site.graph().opsets().version()));
  return flags_ ? *flags_ : flags_.emplace(check_flags(model_));
}

Outcome Engine::attempt(Match& match, const Rewrite& rewrite, const Origin& origin) {
  if (settings_.observer) settings_.observer->checkpoint();
  Node& site = *writable(&match.root());
  if (!origin.is_structural) GRAFT_TRY(check_model_is_understood(site));
  ProvisionalImport standard(site.graph(), !origin.is_structural);
  Edit edit(*this, site);
  GRAFT_TRY(rewrite(match, edit));
  Commit commit(edit);
  if (origin.is_structural && commit.rests_on_operators())
    GRAFT_TRY(check_model_is_understood(site));
  if (const Outcome outcome = commit.check(); !outcome) {
    if (!commit.insists()) return outcome;
    throw Error(is_sink(site) ? outcome.reason().message
                              : text("{} cannot be rewritten: {}", site, outcome.reason().message));
  }
  make(commit, site, origin);
  standard.keep_if_needed_by(added_);
  // Copying and erasing can bring an unclear flag in, or take the only one away.
  if (origin.is_structural && commit.count() > 0) flags_.reset();
  return Outcome::ok();
}

void Engine::make(Commit& commit, const Node& site, const Origin& origin) {
  StagedRewrite staged = commit.describe(report_.name, matched_nodes(origin.bindings));
  if (origin.is_structural) staged.only_replaces = false;
  if (settings_.observer && !staged.replacements.empty())
    settings_.observer->before_rewrite(staged);
  std::optional<ExampleRecorder> recorder;
  if (!is_sink(site) && !origin.is_structural && commit.replaces_values() &&
      illustrated_.emplace(origin.rule, site.op_type).second)
    recorder.emplace(staged);
  commit.apply();
  added_ = commit.added();
  if (recorder) report_.examples.push_back(recorder->finish(added_));
  report_.applied += commit.count();
}

Outcome Engine::attempt_once(const Node& site, const Rewrite& rewrite, const Origin& origin) {
  Match match(*this, site);
  Outcome outcome = attempt(match, rewrite, origin);
  if (!outcome) decline(site, outcome);
  return outcome;
}

Outcome Engine::rewrite(const Node& site, const Rewrite& rewrite) {
  return attempt_once(site, rewrite, {});
}

Outcome Engine::restructure(const Node& site, const Rewrite& edit) {
  return attempt_once(site, edit, {.is_structural = true});
}

Names& Engine::names() { return names_ ? *names_ : names_.emplace(model_); }

void Engine::forget_facts() {
  analysis_.forget();
  shared_.clear();
}

void Engine::changed(size_t count) {
  if (count == 0) return;
  report_.applied += count;
  forget_facts();
  flags_.reset();
  names_.reset();
}

void Engine::decline(const Node& site, const Outcome& outcome) {
  const bool is_whole_graph = is_sink(site);
  report_.declines.push_back({is_whole_graph ? site.graph().name : label(site),
                              is_whole_graph ? "graph" : to_string(site.op()),
                              outcome.reason().code, outcome.reason().message});
}

void Engine::refuse_inexact(const Remark& remark) const {
  throw Error(text("{} is not exact: {}", report_.name, remark.message),
              "leave out --exact, or this surgeon");
}

void Engine::remark(Remark remark) {
  if (exact() && remark.fidelity != Fidelity::exact) refuse_inexact(remark);
  const auto same = std::ranges::find_if(report_.remarks, [&](const Remark& known) {
    return known.code == remark.code && known.message == remark.message;
  });
  if (same == report_.remarks.end()) {
    report_.remarks.push_back(std::move(remark));
  } else {
    same->sites += remark.sites;
  }
}

void Engine::report_progress(std::string_view task, double share) {
  if (!settings_.observer) return;
  settings_.observer->checkpoint();
  settings_.observer->progress(task, share);
}

void Engine::warn(std::string message) {
  warnings_.push_back(text("{}: {}", report_.name, message));
}

}  // namespace graft
