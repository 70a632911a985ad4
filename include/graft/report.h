#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace graft {

/// How a rewrite relates to what it replaced.
enum class Fidelity : uint8_t {
  /// The same outputs up to rounding, at unpadded positions, for every input that the kernel
  /// accepts.
  exact,
  /// The same only if run-time inputs meet a stated condition.
  assumes,
  /// Numbers change by design.
  approximate,
};

std::string to_string(Fidelity fidelity);

/// Something that the user has to know of a rewrite. An exact one states a limit of a kernel.
struct Remark {
  Fidelity fidelity;
  std::string code;
  std::string message;
  /// The number of rewrites that it applies to.
  size_t sites = 1;
};

struct Decline {
  /// The node where the pattern matched: its name, or else that of its first output.
  std::string site;
  std::string op;
  std::string code;
  std::string message;
};

/// The first site at which a rule applied: the nodes that went, and those that came.
struct Example {
  struct Step {
    std::string op;
    /// Constants are not listed here, but described in `details` along with the attributes.
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<std::string> details;
  };

  std::string site;
  std::vector<Step> before;
  std::vector<Step> after;
};

/// A weight that was rounded to fewer bits.
struct RoundedWeight {
  std::string name;
  int64_t elements = 0;
  int bits = 0;
  int64_t block_size = 0;
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  /// The root mean square of the change, over that of the weight.
  double error = 0;
  /// The same for what the weight gives on the calibration data, if there was any.
  std::optional<double> output_error = {};
  /// Set for as long as `error` is not known, as it is found while the weight is written. `apply`
  /// calls it, and returns the report without it.
  std::function<double()> measure_error = {};
};

struct SurgeonReport {
  std::string name;
  size_t applied = 0;
  std::vector<Decline> declines = {};
  std::vector<Remark> remarks = {};
  /// Such as "clean-up" for a step that all profiles share; otherwise empty.
  std::string stage = {};
  std::vector<Example> examples = {};
  /// In the order in which the model uses them.
  std::vector<RoundedWeight> weights = {};
};

/// One comparison made to verify a model. A difference is not recorded but thrown.
struct Check {
  enum class Verdict : uint8_t { same, approximate, not_run };

  /// Empty for the check of the whole model.
  std::string surgeon;
  /// The first of the `sites` rewrites of equal structure that the check stands for.
  std::string site;
  size_t sites = 0;
  Verdict verdict = Verdict::not_run;
  double error = 0;
  double tolerance = 0;
  /// Why it was not run, or what it left out.
  std::string message = {};
};

std::string to_string(Check::Verdict verdict);

/// What was done to one model.
struct ModelReport {
  /// Its path within a package; empty for a single file.
  std::string component;
  std::vector<SurgeonReport> surgeons;
  std::map<std::string, size_t> operators_before;
  std::map<std::string, size_t> operators_after;
  std::vector<std::string> warnings;
  /// Empty unless verification was asked for.
  std::vector<Check> checks = {};
  /// The size of all its tensors.
  uint64_t weight_bytes_before = 0;
  uint64_t weight_bytes_after = 0;
};

struct Report {
  std::string input;
  std::string output;
  /// Such as "cuda/gpu"; empty if no provider was named.
  std::string target;
  std::vector<ModelReport> models;
  /// Empty after a dry run.
  std::vector<std::string> files_written;
  uint64_t bytes_written = 0;
  std::vector<std::string> warnings;
  /// Where graft's method differs from that of a pass in the Olive recipe.
  std::vector<std::string> differences = {};
};

/// The stored form of a report.
std::string to_json(const Report& report);

}  // namespace graft
