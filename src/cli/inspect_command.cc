#include <fmt/core.h>

#include <algorithm>

#include "base/strings.h"
#include "cli/arguments.h"
#include "graft/error.h"
#include "package/overview.h"
#include "package/placement.h"
#include "pipeline/profiles.h"

namespace graft::cli {
namespace {

// False if there was nothing to print.
bool print(const std::string& component, const Overview& overview) {
  bool printed = false;
  for (const auto& [title, rows] : overview) {
    if (rows.empty()) continue;
    if (!printed && !component.empty()) fmt::print("\n== {} ==\n", printable(component));
    printed = true;
    size_t width = 0;
    for (const auto& row : rows) width = std::max(width, row.first.size());
    fmt::print("{}\n", title);
    for (const auto& [name, description] : rows)
      fmt::print("  {:<{}}  {}\n", name, width, description);
  }
  return printed;
}

class Inspect final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.option("MODEL", first_, "The model or package to describe", true);
    arguments.option("OTHER", second_, "Show only what differs in this one");
    arguments.option("--execution_provider", provider_,
                     "Show only the nodes that this provider would leave to the CPU, fail at or "
                     "miscompute");
    arguments.option("--device", device_, "The provider's device, if it has several");
  }

  int run() override {
    bool printed = false;
    for (const auto& [component, overview] : overviews())
      printed = print(component, overview) || printed;
    if (!printed) fmt::print("no difference in interface, operator counts or weight sizes\n");
    return 0;
  }

 private:
  Overviews overviews() const {
    if (provider_.empty() && !device_.empty())
      throw UsageError("a device needs an execution provider");
    if (provider_.empty())
      return second_.empty() ? overviews_of(first_)
                             : differences(overviews_of(first_), overviews_of(second_));
    if (!second_.empty()) throw UsageError("--execution_provider is for one model, not two");
    return placement_overviews(first_, find_target(provider_, device_).kernels());
  }

  std::string first_;
  std::string second_;
  std::string provider_;
  std::string device_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace graft::cli
