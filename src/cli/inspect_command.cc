#include <fmt/core.h>

#include <algorithm>

#include "base/strings.h"
#include "cli/arguments.h"
#include "package/overview.h"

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
  }

  int run() override {
    Overviews shown = overviews_of(first_);
    if (!second_.empty()) shown = differences(shown, overviews_of(second_));
    bool printed = false;
    for (const auto& [component, overview] : shown) printed = print(component, overview) || printed;
    if (!printed) fmt::print("no difference in interface, operator counts or weight sizes\n");
    return 0;
  }

 private:
  std::string first_;
  std::string second_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace graft::cli
