#include "cli/reporting.h"

#include <fmt/core.h>

#include "graft/verify.h"
#include "report/render.h"

namespace graft::cli {
namespace {

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) fmt::print(stderr, "warning: {}\n", warning);
}

}  // namespace

void Reporting::declare(Arguments& arguments) {
  arguments.flag("--verify", verify_,
                 "Run each rewrite before and after, and write nothing if one differs");
  arguments.flag("--explain", explain_, "Say why each near miss was left as it was");
  arguments.option("--report", report_paths_, "Write what was done to this .json or .html file");
}

int Reporting::run(const std::string& input, const std::string& output,
                   ApplyOptions options) const {
  for (const std::string& path : report_paths_) check_report_path(path);
  options.explain = explain_;
  const Report report =
      verify_ ? apply_verified(input, output, options) : apply(input, output, options);
  fmt::print("{}", summary_of(report, explain_));
  std::fflush(stdout);
  for (const ModelReport& model : report.models) print_warnings(model.warnings);
  print_warnings(report.warnings);
  for (const std::string& path : report_paths_) write_report(report, path);
  return 0;
}

}  // namespace graft::cli
