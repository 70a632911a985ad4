#pragma once

#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "graft/io.h"
#include "graft/options.h"
#include "olive/recipe.h"

namespace graft {

/// As a `size_threshold`: no tensor is that large, so all go inline.
inline constexpr uint64_t kAllInline = std::numeric_limits<uint64_t>::max();

/// What an Olive config asks for. A bare list or a pass is a workflow of one build.
struct Workflow {
  struct Entry {
    SurgeonRequest request;
    /// Where the config has it, such as "passes.fuse.surgeries[2]".
    std::string place;
  };
  struct Pass {
    std::vector<Entry> surgeries = {};
    bool removes_duplicate_initializers = true;
    /// Set if the pass says how weights are to be stored.
    std::optional<WriteOptions> layout = {};
    /// What stands in for a pass of another type.
    std::vector<Action> actions = {};
  };
  struct Build {
    std::string name;
    std::optional<Builder> builder;
    /// Those on the ONNX model.
    std::vector<Pass> passes;
    /// Empty means all.
    std::vector<std::string> components;
    /// Empty unless the build has a folder of its own.
    std::filesystem::path output;
  };

  /// The checkpoint, if the builds have a builder.
  std::filesystem::path input;
  std::filesystem::path output;
  /// The provider that the workflow is meant for, as it is written there. May be empty.
  std::string provider;
  std::vector<Build> builds;
  std::vector<std::string> warnings;
  /// Where graft's method is not that of a pass.
  std::vector<std::string> differences;
  bool calibrates = false;
};

/// Throws `Error`. With `has_model`, `input_model` need not name anything that graft can read.
/// `calibration_data`, if it is not empty, replaces the data of the passes that calibrate.
Workflow parse_workflow(std::string_view source, bool has_model,
                        const std::string& calibration_data);

/// A pass may ask for every weight to be inline. As in Olive, a model that is too large for that
/// gets external data all the same.
void fit_layout_to(const Model& model, WriteOptions& layout);

}  // namespace graft
