#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graft/apply.h"
#include "graft/surgeon.h"

namespace graft {

struct Target;

/// A surgeon with its checked options.
struct Step {
  enum class Origin : uint8_t {
    /// The user named it.
    request,
    /// It is in the target's own list.
    profile,
    /// It comes with something that the user asked for.
    stage,
  };

  const Surgeon* surgeon;
  Options options;
  Origin origin = Origin::request;
  std::string_view stage = {};
  std::string provider = {};
};

/// Steps for some components of a package. A lone model is its own decoder.
struct Part {
  std::vector<Step> steps = {};
  /// If there are none: the decoder if `decoder_only`, or else all.
  std::vector<std::string> components = {};
  bool decoder_only = false;
  /// Set if a config says how the weights are to be stored.
  std::optional<WriteOptions> layout = {};
};

/// What makes one output.
struct Job {
  std::string output;
  std::vector<Part> parts;
};

/// A request with every name and option checked, before any model is read.
struct Plan {
  std::string input;
  const Target* target = nullptr;
  std::vector<Job> jobs;
  /// As in Olive, an output without a model's extension is then a folder for the input's name.
  bool is_from_config = false;
  std::vector<std::string> warnings;
};

/// `input` and `output` may be empty, and then come from a workflow; without an `input` at all the
/// model is in memory. Throws `UsageError`.
Plan make_plan(const ApplyOptions& options, const std::optional<std::string>& input,
               const std::string& output);

/// The step that gives these dimensions their sizes.
Step fixing_step(const ApplyOptions& options, const std::map<std::string, int64_t>& sizes);

}  // namespace graft
