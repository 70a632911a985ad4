#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "rewrite/names.h"

namespace graft {

class Commit;
class Observer;

/// Runs surgeons on one model, and keeps what they share: facts, names and reusable nodes.
class Engine final : public Rewriter {
 public:
  struct Settings {
    bool exact = false;
    std::string provider;
    Observer* observer = nullptr;
  };

  struct Call {
    const Surgeon& surgeon;
    const Options& options;
  };

  Engine(Model& model, Settings settings)
      : model_(model), settings_(std::move(settings)), analysis_(model) {}

  SurgeonReport run(const Surgeon& surgeon, const Options& options);
  /// Runs them in turn, and again until none has anything left to do, for a few rounds at most.
  std::vector<SurgeonReport> run_together(const std::vector<Call>& calls);
  /// Runs these under the name and options of the surgeon that is running, until none has anything
  /// left to do.
  void run_parts(const std::vector<Surgeon>& parts);
  /// After the last surgeon. Returns their warnings.
  std::vector<std::string> finish();

  Model& model() override { return model_; }
  const Options& options() const override { return *options_; }
  bool exact() const override { return settings_.exact; }
  const std::string& provider() const override { return settings_.provider; }
  Analysis& analysis() override { return analysis_; }
  Outcome rewrite(const Node& site, const Rewrite& rewrite) override;
  Outcome restructure(const Node& site, const Rewrite& edit) override;
  void settle(const std::vector<Visitor>& visitors) override;
  void changed(size_t count) override;
  void decline(const Node& site, const Outcome& outcome) override;
  void remark(Remark remark) override;
  void warn(std::string message) override;
  std::string unique_name(const std::string& hint) override { return names().for_value(hint); }
  void report_weight(const RoundedWeight& weight) override { report_.weights.push_back(weight); }
  void report_progress(std::string_view task, double share) override;

  [[noreturn]] void refuse_inexact(const Remark& remark) const;
  /// After a change that does not keep what values mean.
  void forget_facts();

  Names& names();
  /// The nodes and constants that edits have added to a graph, by what they compute.
  std::unordered_map<std::string, Value*>& shared_values(const Graph& graph) {
    return shared_[&graph];
  }

 private:
  using RuleIndex = std::multimap<std::string_view, const Rule*>;

  /// How an edit came about.
  struct Origin {
    /// Null for a rewrite that no pattern led to.
    const Rule* rule = nullptr;
    std::span<const Match::Binding> bindings = {};
    bool is_structural = false;
  };

  // The driver, in driver.cc.
  void resume(const Call& call, SurgeonReport& report);
  void apply(const Surgeon& surgeon);
  void apply_everywhere(const std::vector<Rule>& rules);
  void pass_until_settled(const std::function<void()>& pass);
  void apply_rules(Node& start, const RuleIndex& rules);
  void try_rules(Node& node, const RuleIndex& rules);
  void explain_near_misses(const RuleIndex& rules);
  std::optional<Outcome> near_miss(Node& node, const Rule& rule);

  Outcome check_model_is_understood(const Node& site);
  Outcome attempt(Match& match, const Rewrite& rewrite, const Origin& origin);
  Outcome attempt_once(const Node& site, const Rewrite& rewrite, const Origin& origin);
  void make(Commit& commit, const Node& site, const Origin& origin);

  Model& model_;
  Settings settings_;
  const Options* options_ = nullptr;
  Analysis analysis_;
  /// Whether every flag in the model is clear. It takes a pass over the model to tell.
  std::optional<Outcome> flags_;
  std::optional<Names> names_;
  std::map<const Graph*, std::unordered_map<std::string, Value*>> shared_;
  /// The nodes that the last edit added.
  std::vector<Node*> added_;
  SurgeonReport report_;
  /// The rules, by the operator at the site, of which the report has an example.
  std::set<std::pair<const Rule*, std::string>> illustrated_;
  std::vector<std::string> warnings_;
  bool modified_ = false;
};

/// A `run` for a surgeon that is made of others. It has to have all of their options.
std::function<void(Rewriter&)> to_fixed_point(std::vector<Surgeon> parts);

/// The graphs that rewrites apply to. The body of a function that stands in for one of ONNX
/// Runtime's operators is left out: it must not be fused into a call to itself.
std::vector<Graph*> rewritable_graphs(Model& model);
/// Their nodes: outer graphs first, each in order.
std::vector<const Node*> rewritable_nodes(Model& model);

}  // namespace graft
