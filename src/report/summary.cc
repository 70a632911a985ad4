#include <algorithm>

#include "base/strings.h"
#include "graft/text.h"
#include "report/digest.h"
#include "report/render.h"
#include "report/rounding.h"

namespace graft {
namespace {

std::string decline_counts(const std::vector<Decline>& declines) {
  if (declines.empty()) return {};
  std::map<std::string, size_t> counts;
  for (const Decline& decline : declines) ++counts[decline.code];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [code, count] : counts)
    parts.push_back(counts.size() == 1 ? code : text("{} {}", count, code));
  return text(", {} declined ({})", declines.size(), printable(join(parts)));
}

std::string explanation_of(const std::vector<Decline>& declines) {
  std::string lines;
  for (const DeclineGroup& group : grouped(declines)) {
    const auto& [site, op, code, message] = group.first;
    lines += text("    {} {} {}{} [{}]: {}\n", group.kind(), op, quote(site),
                  group.count > 1 ? text(" and {} like it", group.count - 1) : "", printable(code),
                  printable(message));
  }
  return lines;
}

std::string surgeon_lines(const ModelReport& model, bool explain) {
  std::vector<SurgeonReport> surgeons = merged_surgeons(model);
  // Nobody asked for the stages that all profiles share, so they are news only if they acted.
  std::erase_if(surgeons, [&](const SurgeonReport& surgeon) {
    return !surgeon.stage.empty() && surgeon.applied == 0 && (!explain || surgeon.declines.empty());
  });
  size_t width = 0;
  for (const SurgeonReport& surgeon : surgeons) width = std::max(width, surgeon.name.size());
  std::string lines;
  for (const SurgeonReport& surgeon : surgeons) {
    lines += text("  {:<{}} {:>5} applied{}\n", printable(surgeon.name), width, surgeon.applied,
                  decline_counts(surgeon.declines));
    for (const Remark& remark : surgeon.remarks)
      lines += text("    {}: {}\n", kind_of(remark), printable(remark.message));
    lines += rounding_lines(surgeon.weights);
    if (explain) lines += explanation_of(surgeon.declines);
  }
  return lines;
}

std::string verification_lines(const ModelReport& model) {
  const Coverage coverage = coverage_of(model);
  if (!coverage.whole) return {};
  const Check& whole = *coverage.whole;
  std::string lines = text("  verified: {} of {}, in {}{}\n", coverage.same,
                           counted(whole.sites, "rewrite"), counted(coverage.regions_run, "region"),
                           coverage.through_whole == 0
                               ? ""
                               : text(" ({} only as part of the whole)", coverage.through_whole));
  std::map<std::string, double> approximations;
  for (const Check& check : model.checks)
    if (check.verdict == Check::Verdict::approximate && &check != &whole)
      approximations[check.surgeon] = std::max(approximations[check.surgeon], check.error);
  for (const auto& [surgeon, error] : approximations)
    lines += text("    {}: approximate, off by up to {:.1e}\n", printable(surgeon), error);
  if (whole.verdict == Check::Verdict::not_run) {
    lines += text("    whole model: not run, as {}\n", printable(whole.message));
  } else {
    lines += text("    whole model: {}, error {:.1e} against a tolerance of {:.1e}\n",
                  to_string(whole.verdict), whole.error, whole.tolerance);
  }
  for (const std::string& note : verification_notes(model))
    lines += text("    {}\n", printable(note));
  return lines;
}

}  // namespace

std::string summary_of(const Report& report, bool explain) {
  std::string lines = text("{}{}\n", report.input.empty() ? "model" : report.input,
                           report.target.empty() ? "" : " for " + report.target);
  for (const ModelReport& model : report.models) {
    if (!model.component.empty()) lines += printable(model.component) + "\n";
    lines += surgeon_lines(model, explain);
    lines +=
        text("  nodes: {} -> {}\n", total(model.operators_before), total(model.operators_after));
    if (changes_precision(model))
      lines += text("  weights: {} -> {}\n", format_bytes(model.weight_bytes_before),
                    format_bytes(model.weight_bytes_after));
    lines += verification_lines(model);
  }
  if (!report.differences.empty()) lines += "differences from Olive\n";
  for (const std::string& difference : report.differences) lines += text("  {}\n", difference);
  if (!report.files_written.empty())
    return lines + text("wrote {} ({})\n", report.output, format_bytes(report.bytes_written));
  return report.input.empty() ? lines : lines + "dry run: nothing was written\n";
}

}  // namespace graft
