#include "cli/arguments.h"
#include "cli/progress_bar.h"
#include "cli/reporting.h"
#include "cli/user_rules.h"
#include "graft/apply.h"

namespace graft::cli {
namespace {

class Apply final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.option("MODEL", input_, "An .onnx or .onnxtxt file", true);
    arguments.option("-o,--output,--output_path", output_,
                     "Where the result goes; its external data goes to OUT.data");
    arguments.option("--surgeons", surgeons_,
                     "Surgeons to run in order, such as 'A,B(padding=right)'");
    arguments.option("--execution_provider", options_.execution_provider,
                     "Run this provider's profile; see graft list");
    arguments.option("--device", options_.device, "cpu, gpu or npu, if the provider has several");
    arguments.option("--padding", options_.padding,
                     "any (exact) or right (assumes right-padded batches)");
    arguments.flag("--exact", options_.exact, "Permit exact rewrites only");
    arguments.flag("--strict", options_.strict, "Fail if a requested surgeon changes nothing");
    arguments.flag("--dry_run", options_.dry_run, "Do everything but write the model");
    arguments.flag("--reuse_weights", options_.write.reuse_weights,
                   "Leave unchanged weights in the input's data file");
    rules_.declare(arguments);
    reporting_.declare(arguments);
  }

  int run() override {
    options_.surgeons = parse_surgeon_list(surgeons_);
    rules_.add_to(options_);
    ProgressBar bar;
    options_.write.progress = [&](uint64_t done, uint64_t total) { bar.update(done, total); };
    return reporting_.run(input_, output_, options_);
  }

 private:
  std::string input_;
  std::string output_;
  std::string surgeons_;
  ApplyOptions options_;
  UserRules rules_;
  Reporting reporting_;
};

}  // namespace

std::unique_ptr<Command> apply_command() { return std::make_unique<Apply>(); }

}  // namespace graft::cli
