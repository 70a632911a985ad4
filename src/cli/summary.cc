#include "cli/summary.h"

#include <algorithm>

#include "graft/text.h"
#include "ir/strings.h"

namespace graft::cli {
namespace {

size_t total(const std::map<std::string, size_t>& counts) {
  size_t sum = 0;
  for (const auto& [name, count] : counts) sum += count;
  return sum;
}

std::string decline_counts(const std::vector<Decline>& declines) {
  if (declines.empty()) return {};
  std::map<std::string, size_t> counts;
  for (const Decline& decline : declines) ++counts[decline.code];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [code, count] : counts)
    parts.push_back(counts.size() == 1 ? code : text("{} {}", count, code));
  return text(", {} declined ({})", declines.size(), join(parts));
}

void print_model(const ModelReport& model) {
  if (!model.component.empty()) fmt::print("{}\n", printable(model.component));
  size_t width = 0;
  for (const SurgeonReport& surgeon : model.surgeons) width = std::max(width, surgeon.name.size());
  for (const SurgeonReport& surgeon : model.surgeons) {
    fmt::print("  {:<{}} {:>5} applied{}\n", surgeon.name, width, surgeon.applied,
               decline_counts(surgeon.declines));
    for (const Remark& remark : surgeon.remarks)
      fmt::print("    {}: {}\n",
                 remark.fidelity == Fidelity::exact ? "limit" : to_string(remark.fidelity),
                 remark.message);
  }
  fmt::print("  nodes: {} -> {}\n", total(model.operators_before), total(model.operators_after));
}

void print_warnings(const std::vector<std::string>& warnings) {
  std::fflush(stdout);
  for (const std::string& warning : warnings) fmt::print(stderr, "warning: {}\n", warning);
}

}  // namespace

void print_summary(const Report& report) {
  fmt::print("{}{}\n", report.input, report.target.empty() ? "" : " for " + report.target);
  for (const ModelReport& model : report.models) print_model(model);
  if (report.files_written.empty()) {
    fmt::print("dry run: nothing was written\n");
  } else {
    fmt::print("wrote {} ({})\n", report.output, format_bytes(report.bytes_written));
  }
  for (const ModelReport& model : report.models) print_warnings(model.warnings);
  print_warnings(report.warnings);
}

}  // namespace graft::cli
