#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graft/io.h"
#include "graft/options.h"
#include "graft/report.h"

namespace graft {

class Observer;
class Registry;

/// Reads a list such as `A,B(padding=right)`. Throws `UsageError`.
std::vector<SurgeonRequest> parse_surgeon_list(std::string_view list);

/// What to do. At most one of `surgeons`, `config`, `config_json` and `execution_provider` is
/// given.
struct ApplyOptions {
  std::vector<SurgeonRequest> surgeons;
  /// The path of an Olive `GraphSurgeries` config: a list of surgeries, a pass or a workflow.
  std::string config;
  /// The same as JSON text.
  std::string config_json;
  std::string execution_provider;
  /// May be empty if the provider has only one.
  std::string device;

  /// The components of a package to work on, by name or path. By default a provider's profile goes
  /// to the decoder, or to both halves of an encoder-decoder, and surgeons go to all.
  std::vector<std::string> components;

  /// Ends by lowering every model to standard ONNX operators. A provider's profile is skipped.
  bool onnx_standard = false;
  /// Starts by giving these named dimensions a size.
  std::map<std::string, int64_t> fixed_dims;

  /// "any", "right" or "none" overrides the `padding` of every surgeon that has that option and is
  /// not given it by name.
  std::string padding;
  /// Permits exact rewrites only.
  bool exact = false;
  /// Fails if a requested surgeon, or a profile as a whole, changes nothing in any model.
  bool strict = false;
  bool dry_run = false;

  WriteOptions write;
  /// Null means `Registry::builtin()`.
  const Registry* registry = nullptr;
  Observer* observer = nullptr;

  /// Also reports, as declines, the sites that one wrong operator keeps from matching.
  bool explain = false;
  /// Called often during surgery. It may throw to cancel.
  std::function<void()> checkpoint = {};

  /// Files that no output may replace, such as those that rules were read from. The config and
  /// the feeds need not be listed.
  std::vector<std::string> protected_files = {};

  /// "int4", "int8", "fp16", "bf16" or "fp32". Options of the surgeon behind it may follow, as in
  /// "int4(block_size=64)". Empty leaves the precision as it is.
  std::string precision = {};
  /// For "int4" and "int8". Each of the last two implies the first.
  bool calibrate = false;
  /// The path of a text or .npz file.
  std::string calibration_data = {};
  /// Of each model with its weights, such as "104MB".
  std::string max_size = {};
  /// Told of work that takes minutes: the share of that task which is done. It may throw to cancel.
  std::function<void(std::string_view task, double share)> task_progress = {};

  /// The version of the standard operators that every model is to have. 0 leaves it as it is.
  int64_t opset = 0;
};

/// Rewrites a model in memory. If it throws, the model may be partly rewritten.
Report apply(Model& model, const ApplyOptions& options);

/// Reads, rewrites and writes a model file or a package folder. A workflow supplies the paths that
/// are empty. If it throws, nothing was written. It waits for other runs that write the same
/// output.
Report apply(const std::string& input, const std::string& output, const ApplyOptions& options);

}  // namespace graft
