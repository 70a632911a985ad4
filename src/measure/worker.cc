#include "measure/worker.h"

#include "base/json.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/whole_file.h"
#include "platform/file_system.h"
#include "platform/interpreter.h"

namespace graft::measure {
namespace {

namespace fs = std::filesystem;

std::string install_hint(const std::string& purpose) {
  return text(
      "{} needs Python with onnx-graft[verify] installed; GRAFT_PYTHON names the interpreter",
      purpose);
}

}  // namespace

Worker::Worker(std::string purpose)
    : purpose_(std::move(purpose)),
      python_(default_python()),
      folder_(create_temporary_folder("graft-measure")) {
  try {
    process_.emplace(
        std::vector<std::string>{python_, "-m", "onnx_graft._measuring", folder_.path().string()},
        folder_.path() / "log");
  } catch (const Error& error) {
    throw Error(error.what(), install_hint(purpose_));
  }
}

void Worker::throw_ended() {
  if (const int signal = process_->end().signal)
    throw Error(text("{} stopped, as the runtime ended with signal {}", purpose_, signal),
                "it may have run out of memory");
  const std::string log(trimmed(File(folder_.path() / "log").read_all()));
  throw Error(text("{} cannot run models: {}", python_, printable(log.substr(log.rfind('\n') + 1))),
              install_hint(purpose_));
}

Json Worker::ask(const std::string& request, const Json& arguments, const Progress& progress) {
  process_->send(dump_json({{"request", request}, {"arguments", arguments}}));
  for (double share = 0;;) {
    progress(share);
    const std::optional<std::string> line = process_->receive([&] { progress(share); });
    if (!line) throw_ended();
    // Python's start-up files may print something first.
    Json answer = try_parse_json(*line).value_or(Json());
    if (answer.contains("result")) return std::move(answer["result"]);
    if (answer.contains("share")) share = answer["share"];
    if (!answer.contains("error")) continue;
    const std::string message = text("{}: {}", purpose_, answer["error"].get<std::string>());
    if (answer.at("is_usage").get<bool>()) throw UsageError(message, answer.at("hint"));
    throw Error(message, answer.at("hint"));
  }
}

fs::path Worker::new_path() { return folder_.path() / std::to_string(names_++); }

fs::path Worker::store(const Model& model) {
  const fs::path path = new_path() / "model.onnx";
  // Tensors that shape inference has to read stay inline, and weights are mapped, not parsed.
  write_model(model, path.string(), {.save_as_external_data = true, .size_threshold = 1 << 12});
  return path;
}

fs::path Worker::store(const Tensor& tensor) {
  const fs::path path = new_path();
  Extents contents;
  contents.append(tensor.storage(), tensor.byte_size());
  StagedFile file(path, hidden_sibling(path));
  fill(file, contents, false);
  file.publish();
  return path;
}

void Worker::discard(const fs::path& model) { fs::remove_all(model.parent_path()); }

Json describe_inputs(const Model& model) {
  Json inputs = Json::array();
  for (const Value* input : model.graph().inputs()) {
    const Type& type = input->declared.type;
    Json sizes = type.shape ? Json::array() : Json();
    for (const Dim& size : type.shape.value_or(Shape()))
      sizes.push_back(size.value() ? Json(*size.value()) : Json(to_string(size)));
    inputs.push_back({{"name", input->name},
                      {"type", static_cast<int>(type.dtype)},
                      {"sizes", sizes},
                      {"has_default", input->initializer() != nullptr}});
  }
  return inputs;
}

Json names_of(const Inputs& values) {
  Json names = Json::array();
  for (const Value* value : values) names.push_back(value->name);
  return names;
}

}  // namespace graft::measure
