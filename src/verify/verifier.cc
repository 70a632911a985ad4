#include "verify/verifier.h"

#include <algorithm>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ir/walk.h"
#include "rewrite/assumptions.h"

namespace graft {
namespace {

using Verdict = Check::Verdict;

constexpr size_t kWhole = 0;
constexpr uint64_t kLargestWholeModel = 300'000'000;

std::string subject_of(const Check& check) {
  if (check.surgeon.empty()) return "the model as a whole";
  return check.site.empty() ? check.surgeon : text("{} at {}", check.surgeon, quote(check.site));
}

}  // namespace

Verifier::Verifier(VerifyOptions options) : comparer_(std::move(options)), checks_(1) {}

void Verifier::before_surgery(const Model& original) {
  const uint64_t bytes = weight_bytes(original);
  runs_whole_ = bytes <= kLargestWholeModel || comparer_.has_feeds();
  if (runs_whole_) {
    comparer_.submit(kWhole, Comparer::Side::before, original);
  } else {
    checks_[kWhole].message = text("its {} of weights are not loaded", format_bytes(bytes));
  }
}

void Verifier::before_rewrite(const StagedRewrite& rewrite) {
  const std::string surgeon(rewrite.surgeon);
  staged_counts_[surgeon] += rewrite.count;
  const Region region = cutter_.cut(rewrite);
  std::string key = surgeon + "\n" + (region.obstacle.empty() ? structural_key(region) : "");
  for (const Remark& remark : rewrite.remarks) key += "\n" + remark.code;
  const auto [entry, is_new] = by_key_.try_emplace(std::move(key), checks_.size());
  const size_t index = entry->second;
  if (is_new)
    checks_.push_back(
        {.surgeon = surgeon, .site = label(rewrite.site), .message = region.obstacle});
  checks_[index].sites += rewrite.count;
  if (!rewrite.only_replaces) model_wide_.insert(index);
  if (!is_new || !region.obstacle.empty()) return;

  if (!region.before.samples.empty())
    checks_[index].message = "large weights were compared in one corner";
  comparer_.submit(index, Comparer::Side::before, *model_of(region, region.before));
  const std::unique_ptr<Model> after = model_of(region, region.after);
  record_assumptions(*after, {{.name = surgeon, .remarks = rewrite.remarks}});
  comparer_.submit(index, Comparer::Side::after, *after);
  submitted_.push_back(index);
}

void Verifier::after_surgery(const Model& result, ModelReport& report) {
  add_changes_without_regions(report);
  if (checks_[kWhole].sites == 0) return;
  // The whole comes last, so that a difference is blamed on its rewrite where that can be done.
  if (runs_whole_) {
    comparer_.submit(kWhole, Comparer::Side::after, result);
    if (!comparer_.has_feeds()) submitted_.push_back(kWhole);
  }
  if (!submitted_.empty()) run(submitted_, result);
  if (comparer_.has_feeds()) run_whole_on_feeds();
  require_coverage(report);
  std::ranges::copy(comparer_.warnings(), std::back_inserter(report.warnings));
  report.checks = std::move(checks_);
}

void Verifier::add_changes_without_regions(const ModelReport& report) {
  std::map<std::string, size_t> applied;
  for (const SurgeonReport& surgeon : report.surgeons) applied[surgeon.name] += surgeon.applied;
  for (const auto& [surgeon, count] : applied) {
    checks_[kWhole].sites += count;
    if (count <= staged_counts_[surgeon]) continue;
    model_wide_.insert(checks_.size());
    checks_.push_back({.surgeon = surgeon,
                       .sites = count - staged_counts_[surgeon],
                       .message = "it replaces no value, so there is no region to compare"});
  }
}

void Verifier::run(const std::vector<size_t>& pairs, const Model& result) {
  const std::vector<Verification> results = comparer_.compare_rewrites(pairs, result);
  for (size_t i = 0; i < results.size(); ++i) record(pairs.at(i), results[i]);
}

void Verifier::run_whole_on_feeds() {
  record(kWhole, comparer_.compare_on_feeds(kWhole, feeds_used_));
  if (!feeds_used_.empty() && checks_[kWhole].verdict == Verdict::not_run)
    throw VerificationNotRun(text("the model was not verified on {}: {}", join(feeds_used_),
                                  printable(checks_[kWhole].message)),
                             "nothing was written");
}

void Verifier::record(size_t pair, const Verification& result) {
  Check& check = checks_[pair];
  if (result.verdict == Verification::Verdict::different) {
    const std::filesystem::path kept = comparer_.keep(pair);
    std::string flags;
    if (!comparer_.provider().starts_with("cpu"))
      flags = " --execution_provider " + comparer_.provider();
    for (const std::string& feeds : feeds_used_) flags += " --feeds " + feeds;
    throw VerificationFailed(
        text("{} computes something else: {}", subject_of(check), printable(result.message)),
        text("nothing was written. To see it again: graft verify {} {}{}",
             (kept / "before.onnx").string(), (kept / "after.onnx").string(), flags));
  }
  if (result.verdict == Verification::Verdict::same) check.verdict = Verdict::same;
  if (result.verdict == Verification::Verdict::approximate) check.verdict = Verdict::approximate;
  check.error = result.error;
  check.tolerance = result.tolerance;
  const bool has_both = !check.message.empty() && !result.message.empty();
  check.message += (has_both ? "\n" : "") + result.message;
}

// A rewrite that was not checked by itself needs the whole model to have been. The exception is
// a model-wide change to a large model, which nothing could check: that is a warning.
void Verifier::require_coverage(ModelReport& report) const {
  const Check& whole = checks_[kWhole];
  if (whole.verdict == Verdict::same) return;
  const bool any_ran = std::ranges::any_of(
      checks_, [](const Check& check) { return check.verdict != Verdict::not_run; });
  for (size_t index = 1; index < checks_.size(); ++index) {
    const Check& check = checks_[index];
    if (check.verdict != Verdict::not_run) continue;
    const std::string problem =
        text("{} was not verified: {}", subject_of(check), printable(check.message));
    const bool excused = whole.verdict == Verdict::approximate ||
                         (model_wide_.contains(index) && !runs_whole_ && any_ran);
    if (!excused)
      throw VerificationNotRun(problem, text("nothing was written. Nor was the whole model run: {}",
                                             printable(whole.message)));
    report.warnings.push_back(problem);
  }
}

}  // namespace graft
