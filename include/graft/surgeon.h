#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graft/edit.h"
#include "graft/error.h"
#include "graft/match.h"
#include "graft/options.h"
#include "graft/pattern.h"
#include "graft/surgeon_traits.h"

namespace graft {

/// Proves what the rewrite needs and stages it, or declines.
using Rewrite = std::function<Outcome(Match&, Edit&)>;

struct Rule {
  Pattern pattern;
  Rewrite rewrite;
};

/// What a surgeon that works on the whole model is given.
class Rewriter {
 public:
  /// For sites that an analysis finds, where a pattern could not.
  struct Visitor {
    /// Empty means all. The names have to outlive the visitor, as literals do.
    std::vector<OpId> operators;
    /// Calls `rewrite` if there is something to do at the node.
    std::function<void(Rewriter&, const Node&)> visit;
  };

  virtual ~Rewriter() = default;

  /// For reading. A surgeon that changes it directly has to call `changed`.
  virtual Model& model() = 0;
  virtual const Options& options() const = 0;
  virtual bool exact() const = 0;
  virtual const std::string& provider() const = 0;
  virtual Analysis& analysis() = 0;

  /// Runs one staged rewrite at `site`, and counts it as applied or records its decline.
  /// For an edit of a whole graph, the site is its `sink()`.
  virtual Outcome rewrite(const Node& site, const Rewrite& rewrite) = 0;
  /// The same for an edit that holds whatever the operators mean, such as a renaming. Unlike other
  /// edits, it is also made in a model whose opset or flags graft does not understand.
  virtual Outcome restructure(const Node& site, const Rewrite& edit) { return rewrite(site, edit); }
  /// Passes over every graph, in order, until the visitors change nothing more. Only the declines
  /// of the last pass are reported. Throws `Error` if their edits go on undoing each other.
  virtual void settle(const std::vector<Visitor>& visitors);

  /// Counts changes made directly to the model, and forgets all facts about it. After one, the
  /// surgeon answers for order, names and dead nodes itself. Prefer an `Edit`, which is checked.
  virtual void changed(size_t count = 1) = 0;
  virtual void decline(const Node& site, const Outcome& outcome) = 0;
  /// Under `exact()`, a remark of another class is an error: check before changing anything.
  virtual void remark(Remark remark) = 0;
  virtual void warn(std::string message) = 0;
  /// A value name that is not in use, and is now taken.
  virtual std::string unique_name(const std::string& hint) = 0;

  /// Lists a weight in the report.
  virtual void report_weight(const RoundedWeight& /*weight*/) {}
  /// For work that takes minutes: the share of it that is done. It throws if the user cancels.
  virtual void report_progress(std::string_view /*task*/, double /*share*/) {}
};

/// A named rewrite of a model.
struct Surgeon {
  /// A `run` that only calls `Rewriter::settle`.
  static std::function<void(Rewriter&)> visiting(std::vector<Rewriter::Visitor> visitors);

  std::string name;
  /// One sentence.
  std::string summary;
  std::vector<std::string> aliases = {};
  std::vector<OptionSpec> options = {};
  /// The codes that it declines with, beyond those of the engine's own checks.
  std::vector<std::string> declines = {};
  /// Tried in order at each node of every graph, until none applies anywhere.
  std::vector<Rule> rules = {};
  /// Runs once, after the rules.
  std::function<void(Rewriter&)> run = {};
  SurgeonTraits traits = {};
};

/// The surgeons that can be asked for by name.
class Registry {
 public:
  /// graft's own. Copy it to add others.
  static const Registry& builtin();

  /// Throws `UsageError` if the name or an alias is taken.
  void add(Surgeon surgeon);
  /// By name or alias, in any letter case. Throws `UsageError` with the nearest name.
  const Surgeon& find(std::string_view name) const;
  const std::vector<Surgeon>& all() const { return surgeons_; }

 private:
  std::vector<Surgeon> surgeons_;
};

}  // namespace graft
