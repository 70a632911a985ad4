#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "rewrite/names.h"

namespace graft {

class Observer;

/// Runs surgeons on one model, and keeps what they share: facts, names and reusable nodes.
class Engine final : public Rewriter {
 public:
  struct Settings {
    bool exact = false;
    std::string provider;
    Observer* observer = nullptr;
  };

  Engine(Model& model, Settings settings) : model_(model), settings_(std::move(settings)) {}

  SurgeonReport run(const Surgeon& surgeon, const Options& options);
  /// After the last surgeon. Returns their warnings.
  std::vector<std::string> finish();

  Model& model() override { return model_; }
  const Options& options() const override { return *options_; }
  bool exact() const override { return settings_.exact; }
  const std::string& provider() const override { return settings_.provider; }
  Analysis& analysis() override;
  Outcome rewrite(const Node& site, const Rewrite& rewrite) override;
  void changed(size_t count) override;
  void decline(const Node& site, const Outcome& outcome) override;
  void remark(Remark remark) override;
  void warn(std::string message) override;
  std::string unique_name(const std::string& hint) override { return names().for_value(hint); }

  Names& names();
  /// The nodes and constants that edits have added to a graph, by what they compute.
  std::unordered_map<std::string, Value*>& shared_values(const Graph& graph) {
    return shared_[&graph];
  }

 private:
  using RuleIndex = std::multimap<std::string_view, const Rule*>;

  void run_rules(const Surgeon& surgeon);
  void sweep(Graph& graph, const RuleIndex& rules);
  void visit(Node& node, const RuleIndex& rules);
  /// `rule` is null for a rewrite that no pattern led to.
  Outcome attempt(Match& match, const Rewrite& rewrite, const Rule* rule,
                  const std::vector<Match::Binding>& bindings);
  void explain_near_misses(const RuleIndex& rules);
  std::optional<Outcome> near_miss(Node& node, const Rule& rule);

  Model& model_;
  Settings settings_;
  const Options* options_ = nullptr;
  std::optional<Analysis> analysis_;
  std::optional<Names> names_;
  std::map<const Graph*, std::unordered_map<std::string, Value*>> shared_;
  std::vector<Node*> added_;
  SurgeonReport report_;
  /// The rules, by the operator at the site, of which the report has an example.
  std::set<std::pair<const Rule*, std::string>> illustrated_;
  std::vector<std::string> warnings_;
  bool modified_ = false;
};

/// The graphs that rewrites apply to. The body of a function that stands in for one of ONNX
/// Runtime's operators is left out: it must not be fused into a call to itself.
std::vector<Graph*> rewritable_graphs(Model& model);

}  // namespace graft
