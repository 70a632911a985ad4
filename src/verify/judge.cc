#include "verify/judge.h"

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/whole_file.h"
#include "platform/file_system.h"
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

Check::Verdict verdict_named(const std::string& name) {
  for (const Check::Verdict verdict : {Check::Verdict::same, Check::Verdict::approximate})
    if (name == to_string(verdict)) return verdict;
  return Check::Verdict::not_run;
}

}  // namespace

Judge::Judge(std::string python, std::string provider)
    : python_(std::move(python)),
      provider_(std::move(provider)),
      scratch_(create_temporary_folder("graft-verify")) {}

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
  const CommandEnd end =
      run_command({python_, "-m", "onnx_graft._verification", job.string()}, log);
  if (end.not_started)
    throw VerificationNotRun(text("{}: cannot run it: {}", python_, end.not_started.message()),
                             kInstallHint);
  if (end.signal != 0)
    throw VerificationNotRun(text("the runtime ended with signal {}", end.signal),
                             "nothing was written");
  if (end.exit_status != 0)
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
  const fs::path kept = create_temporary_folder("graft-difference");
  fs::rename(folder_of(pair), kept);
  return kept;
}

}  // namespace graft
