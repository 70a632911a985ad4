#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graft/error.h"
#include "graft/report.h"

namespace graft {

struct ApplyOptions;
class Model;

/// graft runs no model itself. It has ONNX Runtime do that, through the Python package.
struct VerifyOptions {
  /// An interpreter that has `onnx-graft[verify]` installed. Empty means the one that the variable
  /// `GRAFT_PYTHON` names, or else a `python` beside the running program, or else `python3`.
  std::string python = {};
  /// Such as "cuda". Empty means the CPU, or for `apply_verified` the target's provider.
  std::string execution_provider = {};
  /// .npz files of inputs, on which whole models are compared in place of made-up ones. With
  /// these, `apply_verified` runs the whole model however large it is.
  std::vector<std::string> feeds = {};
};

/// The outcome of comparing two models. It is true only if they are the same.
struct Verification {
  /// `approximate` means that the result records a rewrite which changes numbers by design.
  enum class Verdict : uint8_t { same, approximate, not_run, different };

  Verdict verdict = Verdict::not_run;
  /// Of the output that came nearest to its tolerance, or went furthest beyond it.
  double error = 0;
  double tolerance = 0;
  /// The first difference, why nothing could be run, or what the comparison left out.
  std::string message = {};
  /// All that `graft verify` prints.
  std::string details = {};

  explicit operator bool() const { return verdict == Verdict::same; }
};

/// Runs two model files, or two package folders, and compares their outputs, as `graft verify`
/// does. `feeds` are .npz files of inputs; without any, inputs are made up to suit.
///
/// Throws `Error` for a file that cannot be read, and `VerificationNotRun` if Python cannot be run.
Verification verify(const std::string& before, const std::string& after,
                    const VerifyOptions& options = {}, const std::vector<std::string>& feeds = {});

/// The same for models in memory. They are written to temporary files, weights included.
Verification verify(const Model& before, const Model& after, const VerifyOptions& options = {},
                    const std::vector<std::string>& feeds = {});

/// `apply` of graft/apply.h, which also runs each rewrite before and after, and the whole model if
/// it is small. The CPU stands in for a provider that the runtime lacks. What was compared is in
/// `ModelReport::checks`, where `options.observer` finds it too.
///
/// Throws `VerificationFailed` on a difference, and `VerificationNotRun` if a rewrite could not be
/// checked. Nothing is written in either case.
Report apply_verified(const std::string& input, const std::string& output,
                      const ApplyOptions& options, const VerifyOptions& checks = {});

/// The same for a model in memory. If it throws, the model may hold the rewrite that failed.
Report apply_verified(Model& model, const ApplyOptions& options, const VerifyOptions& checks = {});

}  // namespace graft
