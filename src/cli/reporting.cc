#include "cli/reporting.h"

#include <fmt/core.h>

#include <chrono>
#include <deque>

#include "base/strings.h"
#include "pipeline/disk_run.h"
#include "report/render.h"
#include "report/report_file.h"

namespace graft::cli {
namespace {

// What is true of one model may be false of the next, so among several each is named.
void print_warnings(const Report& report) {
  for (const ModelReport& model : report.models) {
    const bool is_named = report.models.size() > 1 && !model.component.empty();
    const std::string subject = is_named ? printable(model.component) + ": " : "";
    for (const std::string& warning : model.warnings)
      fmt::print(stderr, "warning: {}{}\n", subject, warning);
  }
  for (const std::string& warning : report.warnings) fmt::print(stderr, "warning: {}\n", warning);
}

// A short wait is not worth a line.
auto announcer_of_waits() {
  using Clock = std::chrono::steady_clock;
  return [since = std::optional<Clock::time_point>(),
          has_told = false](const std::filesystem::path& output) mutable {
    if (!since) since = Clock::now();
    if (Clock::now() - *since > std::chrono::seconds(1) && !std::exchange(has_told, true))
      fmt::print(stderr, "waiting for another run to finish with {}\n", output.string());
  };
}

}  // namespace

void Reporting::declare(Arguments& arguments) {
  arguments.flag("--verify", verify_,
                 "Run each rewrite before and after, and write nothing if one differs");
  arguments.option("--feeds", feeds_,
                   "Verify, and run the whole model on the inputs in this .npz file");
  arguments.flag("--explain", explain_, "Say why each near miss was left as it was");
  arguments.option("--report", report_paths_, "Write what was done to this .json or .html file");
}

int Reporting::run(const std::string& input, const std::string& output, ApplyOptions options,
                   const std::optional<Capture>& capture) const {
  std::deque<ReportFile> files(report_paths_.begin(), report_paths_.end());
  RunHooks hooks;
  hooks.check_files = [&](const RunFiles& used) {
    for (const ReportFile& file : files) file.keep_clear_of(used.read, used.written);
  };
  hooks.before_publishing = [&](const Report& report) {
    for (ReportFile& file : files) file.stage(report);
  };
  hooks.while_waiting = announcer_of_waits();
  options.explain = explain_;
  std::optional<VerifyOptions> checks;
  if (verify_ || !feeds_.empty()) checks = VerifyOptions{.feeds = feeds_};

  const Report report = apply_on_disk(input, output, options, checks, hooks, capture);
  if (capture && capture->bindings.empty()) return 0;
  for (ReportFile& file : files) file.publish(report);
  fmt::print("{}", summary_of(report, explain_));
  std::fflush(stdout);
  print_warnings(report);
  return 0;
}

}  // namespace graft::cli
