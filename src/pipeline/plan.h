#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graft/apply.h"
#include "graft/surgeon.h"
#include "graft/verify.h"
#include "olive/recipe.h"
#include "pipeline/capture.h"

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
  /// It runs together with the steps of its stage that are next to it.
  bool repeats = false;
  /// What `options` was made from.
  OptionTexts given = {};
  /// The part of a recipe that is not honoured if the surgeon declines and changes nothing.
  std::string required_by = {};
};

/// The steps for some components of a package. A lone model is its own decoder.
struct StepGroup {
  std::vector<Step> steps = {};
  /// If there are none: the decoder if `decoder_only`, or else all.
  std::vector<std::string> components = {};
  bool decoder_only = false;
  /// Set if a config says how the weights are to be stored.
  std::optional<WriteOptions> layout = {};
  /// For a group that names no components.
  Share share = Share::all;
};

/// Those that one model is given, in order.
using StepGroups = std::vector<const StepGroup*>;

/// A request with every name and option checked, before any model is read.
struct Plan {
  struct Output {
    std::filesystem::path path;
    std::vector<StepGroup> groups = {};
    GenaiWishes genai = {};
  };

  std::filesystem::path input;
  const Target* target = nullptr;
  /// More than one only for a workflow with several builds.
  std::vector<Output> outputs;
  /// As in Olive, an output without a model's extension is then a folder for the input's name.
  bool is_from_config = false;
  std::optional<VerifyOptions> verify;
  std::optional<Capture> capture;
  /// Set if a recipe has a pass that exports a checkpoint.
  std::optional<ExportRequest> export_request;
  std::vector<std::string> warnings;
  std::vector<std::string> differences;
};

/// `input` and `output` may be empty, and then come from a workflow; without an `input` at all the
/// model is in memory. Throws `UsageError`.
Plan make_plan(const ApplyOptions& options, const std::optional<std::filesystem::path>& input,
               const std::filesystem::path& output, std::optional<VerifyOptions> checks = {},
               const std::optional<Capture>& capture = {});

const Registry& registry_of(const ApplyOptions& options);

/// The step that gives these dimensions their sizes.
Step fixing_step(const ApplyOptions& options, const std::map<std::string, int64_t>& sizes);

}  // namespace graft
