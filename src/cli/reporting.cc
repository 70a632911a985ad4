#include "cli/reporting.h"

#include "cli/summary.h"
#include "io/staged_file.h"

namespace graft::cli {

void Reporting::declare(Arguments& arguments) {
  arguments.option("--report", report_path_, "Write a report of what was done to this .json file");
}

int Reporting::run(const std::string& input, const std::string& output,
                   ApplyOptions options) const {
  const Report report = apply(input, output, options);
  print_summary(report);
  if (!report_path_.empty()) write_file(report_path_, to_json(report));
  return 0;
}

}  // namespace graft::cli
