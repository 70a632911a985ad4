#include "verify/judge.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/staged_file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;
constexpr const char* kInstallHint =
    "verification needs Python with onnx-graft[verify] installed; GRAFT_PYTHON names the "
    "interpreter. Nothing was written.";

fs::path make_temporary_folder(const std::string& prefix) {
  std::string path = fs::temp_directory_path() / (prefix + "-XXXXXX");
  if (!::mkdtemp(path.data())) throw_system_error(path, "create it");
  return path;
}

// Returns the wait status. All that the command prints goes to `log`.
int run_logged(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw VerificationNotRun(text("{}: cannot run it: {}", command[0], std::strerror(error)),
                             kInstallHint);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR) throw_system_error(command[0], "wait for it");
  return status;
}

std::string last_line_of(const fs::path& log) {
  const std::string all(trimmed(File(log).read_all()));
  return printable(all.substr(all.rfind('\n') + 1));
}

Check::Verdict verdict_named(const std::string& name) {
  for (const Check::Verdict verdict : {Check::Verdict::same, Check::Verdict::approximate})
    if (name == to_string(verdict)) return verdict;
  return Check::Verdict::not_run;
}

}  // namespace

Judge::Judge(std::string python, std::string provider)
    : python_(std::move(python)),
      provider_(std::move(provider)),
      scratch_(make_temporary_folder("graft-verify")) {}

Judge::~Judge() {
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

void Judge::submit(size_t pair, Side side, const Model& model) const {
  // Tensors that shape inference has to read stay inline, and weights are mapped, not parsed.
  write_model(model, folder_of(pair) / (side == Side::before ? "before.onnx" : "after.onnx"),
              {.save_as_external_data = true, .size_threshold = 1 << 16});
}

std::vector<Judge::Ruling> Judge::compare(const std::vector<size_t>& pairs) const {
  const fs::path job = scratch_ / "job.json", log = scratch_ / "log";
  write_file(job, nlohmann::json{{"provider", provider_}, {"pairs", pairs}}.dump());
  const int status = run_logged({python_, "-m", "onnx_graft._verification", job}, log);
  if (WIFSIGNALED(status))
    throw VerificationNotRun(text("the runtime ended with signal {}", WTERMSIG(status)),
                             "nothing was written");
  if (status != 0)
    throw VerificationNotRun(text("{} could not verify: {}", python_, last_line_of(log)),
                             kInstallHint);
  std::vector<Ruling> rulings;
  for (const nlohmann::json& entry :
       nlohmann::json::parse(File(scratch_ / "rulings.json").read_all()))
    rulings.push_back({entry.at("verdict") == "different", verdict_named(entry.at("verdict")),
                       entry.at("error"), entry.at("tolerance"), entry.at("message")});
  return rulings;
}

fs::path Judge::keep(size_t pair) const {
  const fs::path kept = make_temporary_folder("graft-difference");
  fs::rename(folder_of(pair), kept);
  return kept;
}

}  // namespace graft
