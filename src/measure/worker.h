#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "graft/model.h"
#include "platform/cleanup.h"
#include "platform/process.h"

namespace graft::measure {

/// Told of the share of some work that is done. It may throw to cancel.
using Progress = std::function<void(double share)>;

/// The Python process that runs models on the user's ONNX Runtime, and the folder that it shares
/// with graft. `onnx_graft/_measuring/requests.py` says what it can be asked.
class Worker {
 public:
  /// `purpose` is for errors, such as "calibration".
  explicit Worker(std::string purpose);

  /// Throws `Error` with what the worker says has gone wrong.
  Json ask(const std::string& request, const Json& arguments, const Progress& progress);

  /// A name in the shared folder that is not in use.
  std::filesystem::path new_path();
  /// These give the name of a new file. A model gets a folder of its own, which `discard` removes.
  std::filesystem::path store(const Model& model);
  std::filesystem::path store(const Tensor& tensor);
  static void discard(const std::filesystem::path& model);

 private:
  [[noreturn]] void throw_ended();

  std::string purpose_;
  std::string python_;
  Temporary folder_;
  std::optional<Companion> process_;
  size_t names_ = 0;
};

/// What the worker has to know of a model's inputs to read feeds for them.
Json describe_inputs(const Model& model);
Json names_of(const Inputs& values);

}  // namespace graft::measure
