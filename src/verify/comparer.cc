#include "verify/comparer.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/whole_file.h"
#include "ir/walk.h"
#include "platform/file_system.h"
#include "platform/interpreter.h"
#include "platform/process.h"

namespace graft {
namespace {

namespace fs = std::filesystem;
constexpr const char* kInstallHint =
    "verification needs Python with onnx-graft[verify] installed; GRAFT_PYTHON names the "
    "interpreter. Nothing was written.";

std::string last_line_of(const fs::path& log) {
  const std::string all(trimmed(File(log).read_all()));
  return printable(all.substr(all.rfind('\n') + 1));
}

Verification::Verdict verdict_named(const std::string& name) {
  if (name == "same") return Verification::Verdict::same;
  if (name == "approximate") return Verification::Verdict::approximate;
  if (name == "different") return Verification::Verdict::different;
  return Verification::Verdict::not_run;
}

std::vector<Verification> read_answer(const fs::path& path, std::vector<std::string>& warnings) {
  const Json answer = parse_plain_json(File(path).read_all());
  if (answer.contains("error")) {
    const std::string message = answer.at("error"), hint = answer.at("hint");
    if (answer.at("is_usage").get<bool>()) throw UsageError(message, hint);
    throw Error(message, hint);
  }
  for (const std::string warning : answer.at("warnings"))
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  std::vector<Verification> results;
  for (const Json& entry : answer.at("results"))
    results.push_back({verdict_named(entry.at("verdict")), entry.at("error"), entry.at("tolerance"),
                       entry.at("message"), entry.at("details")});
  return results;
}

}  // namespace

Comparer::Comparer(VerifyOptions options)
    : options_(std::move(options)), scratch_(create_temporary_folder("graft-verify")) {
  if (options_.python.empty()) options_.python = default_python();
  if (options_.execution_provider.empty()) options_.execution_provider = "cpu";
}

fs::path Comparer::file_of(size_t pair, Side side) const {
  return folder_of(pair) / (side == Side::before ? "before.onnx" : "after.onnx");
}

fs::path Comparer::submit(size_t pair, Side side, const Model& model) const {
  const fs::path path = file_of(pair, side);
  // Tensors that shape inference has to read stay inline, and weights are mapped, not parsed.
  write_model(model, path.string(), {.save_as_external_data = true, .size_threshold = 1 << 16});
  return path;
}

std::vector<Verification> Comparer::compare_rewrites(const std::vector<size_t>& pairs,
                                                     const Model& result) {
  // There may be more than a command line can hold.
  const fs::path list = scratch_.path() / "pairs";
  std::string names;
  for (const size_t pair : pairs) names += folder_of(pair).filename().string() + "\n";
  write_file(list, names);
  const fs::path operators = scratch_.path() / "operators";
  std::string types;
  for (const auto& [op, count] : count_operators(result)) types += op + "\n";
  write_file(operators, types);
  return ask_python("rewrites", {list.string(), operators.string()});
}

Verification Comparer::compare_on_feeds(size_t pair, std::vector<std::string>& used) {
  std::vector<std::string> arguments = {file_of(pair, Side::before).string(),
                                        file_of(pair, Side::after).string()};
  arguments.insert(arguments.end(), options_.feeds.begin(), options_.feeds.end());
  Verification result = ask_python("whole", arguments).at(0);
  const Json answer = parse_plain_json(File(answer_file()).read_all());
  for (const Json& index : answer.at("used"))
    used.push_back(options_.feeds.at(index.get<size_t>()));
  return result;
}

Verification Comparer::compare_files(const fs::path& before, const fs::path& after,
                                     const std::vector<std::string>& feeds) {
  std::vector<std::string> arguments = {before.string(), after.string()};
  arguments.insert(arguments.end(), feeds.begin(), feeds.end());
  arguments.insert(arguments.end(), options_.feeds.begin(), options_.feeds.end());
  return ask_python("files", arguments).at(0);
}

fs::path Comparer::keep(size_t pair) const {
  const fs::path kept = create_temporary_folder("graft-difference");
  fs::rename(folder_of(pair), kept);
  return kept;
}

std::vector<Verification> Comparer::ask_python(const char* question,
                                               const std::vector<std::string>& arguments) {
  const std::string& python = options_.python;
  const fs::path answer = answer_file(), log = scratch_.path() / "log";
  std::vector<std::string> command = {python, "-m", "onnx_graft._verification"};
  command.insert(command.end(), {question, answer.string(), options_.execution_provider});
  command.insert(command.end(), arguments.begin(), arguments.end());
  const CommandEnd end = run_command(std::move(command), log);
  if (end.not_started)
    throw VerificationNotRun(text("{}: cannot run it: {}", python, end.not_started.message()),
                             kInstallHint);
  if (end.signal != 0)
    throw VerificationNotRun(text("the runtime ended with signal {}", end.signal),
                             "nothing was written");
  if (end.exit_status != 0)
    throw VerificationNotRun(text("{} could not verify: {}", python, last_line_of(log)),
                             kInstallHint);
  return read_answer(answer, warnings_);
}

}  // namespace graft
