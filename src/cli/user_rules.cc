#include "cli/user_rules.h"

#include "graft/rules.h"

namespace graft::cli {

void UserRules::declare(Arguments& arguments) {
  arguments.option("--rules", paths_,
                   "An .onnxtxt file of your own surgeons; alone, it runs them all in order");
}

void UserRules::add_to(ApplyOptions& options) {
  for (const std::string& path : paths_) surgeons_.add(read_rules(path), path);
  options.protected_files = paths_;
  surgeons_.offer(options);
}

}  // namespace graft::cli
