#pragma once

#include <cstdint>
#include <map>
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

struct SurgeonReport {
  std::string name;
  size_t applied = 0;
  std::vector<Decline> declines = {};
  std::vector<Remark> remarks = {};
};

/// What was done to one model.
struct ModelReport {
  /// Its path within a package; empty for a single file.
  std::string component;
  std::vector<SurgeonReport> surgeons;
  std::map<std::string, size_t> operators_before;
  std::map<std::string, size_t> operators_after;
  std::vector<std::string> warnings;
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
};

/// The stored form of a report.
std::string to_json(const Report& report);

}  // namespace graft
