#include "cli/arguments.h"
#include "pipeline/profiles_flags.h"

namespace graft::cli {
namespace {

// `apply`, with the choice of surgeons already made.
class Simplify final : public Command {
 public:
  void declare(Arguments& arguments) override {
    apply_->declare(arguments);
    arguments.withdraw("--surgeons", request_to_simplify().name);
    for (const char* flag : {"--config", "--execution_provider", "--device", "--rules"})
      arguments.withdraw(flag);
  }

  int run() override { return apply_->run(); }

 private:
  std::unique_ptr<Command> apply_ = apply_command();
};

}  // namespace

std::unique_ptr<Command> simplify_command() { return std::make_unique<Simplify>(); }

}  // namespace graft::cli
