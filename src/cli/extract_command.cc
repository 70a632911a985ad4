#include <filesystem>

#include "base/strings.h"
#include "cli/arguments.h"
#include "cli/progress_bar.h"
#include "cli/reporting.h"
#include "graft/error.h"
#include "graft/text.h"
#include "pipeline/profiles_flags.h"

namespace graft::cli {
namespace {

std::vector<std::string> names_in(const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists) {
    for (std::string_view name : split_list(list)) {
      if (name.size() > 1 && name.starts_with('"') && name.ends_with('"'))
        name = name.substr(1, name.size() - 2);
      names.emplace_back(name);
    }
  }
  return names;
}

class Extract final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.option("MODEL", input_, "An .onnx or .onnxtxt file", true);
    arguments.option("-o,--output,--output_path", output_,
                     "A file; its external data goes to OUT.data");
    arguments.option("--inputs", inputs_,
                     "The values that become inputs, such as 'a,b'; the model's own are kept where "
                     "they are needed");
    arguments.option("--outputs", outputs_,
                     "The values that become outputs; by default, the model's own");
    arguments.flag("--dry_run", options_.dry_run, "Do everything but write the model");
    arguments.flag("--reuse_weights", options_.write.reuse_weights,
                   "Leave the weights in the input's data file");
    reporting_.declare(arguments);
    // A part has nothing to be compared with, and there are no near misses.
    for (const char* flag : {"--verify", "--feeds", "--explain"}) arguments.withdraw(flag);
  }

  int run() override {
    if (std::error_code unknown; std::filesystem::is_directory(input_, unknown))
      throw UsageError(text("{} is a folder", input_), "give one of its .onnx files");
    options_.surgeons = {request_to_extract(names_in(inputs_), names_in(outputs_))};
    ProgressBar bar;
    options_.write.progress = [&](uint64_t done, uint64_t total) { bar.update(done, total); };
    return reporting_.run(input_, output_, options_, std::nullopt);
  }

 private:
  std::string input_;
  std::string output_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  ApplyOptions options_;
  Reporting reporting_;
};

}  // namespace

std::unique_ptr<Command> extract_command() { return std::make_unique<Extract>(); }

}  // namespace graft::cli
