#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graft/apply.h"
#include "graft/options.h"
#include "pipeline/stage.h"

// Which surgeons each target and each flag stands for. Only the profiles* files name them.
namespace graft {

/// A provider on a device, with the surgeons that suit it.
struct Target {
  std::string_view provider;
  std::string_view runtime_name;
  std::string_view device;
  /// As `--surgeons` takes them. Empty means no clean-up or raising either.
  std::string_view surgeons = {};
  /// Its name in the table of kernels, if that is not the provider's.
  std::string_view backend = {};
  /// In place of the usual raising.
  std::optional<Stage> raising = {};
  /// They come just before its own list.
  std::vector<Stage> preparing = {};
  /// They come last, but for the sweep.
  std::vector<Stage> finishing = {};

  std::string_view kernels() const { return backend.empty() ? provider : backend; }
};

const std::vector<Target>& all_targets();

/// The stages that all profiles share, around the target's own list.
std::vector<Stage> stages_of(const Target& target);

/// Whether `--precision` does its work just before that stage.
bool follows_precision(const Stage& stage);

/// What `--onnx_standard` runs.
inline constexpr Stage kStandardStage = {
    "standard", "RemoveDeadCode,LowerRuntimeOperators,InlineModelLocalFunctions"};

/// What ends an Olive pass, unless the pass turns it off.
inline constexpr Stage kOlivePassEnd = {"remove_duplicate_initializers", "DeduplicateInitializers"};

/// What `--fixed_param_dict` runs.
SurgeonRequest request_to_fix(const std::map<std::string, int64_t>& sizes);

/// What `--precision` and the flags that go with it run, between the raising and the target's own
/// list. `target` may be null, and `feeds` are those of `--feeds`. Throws `UsageError`.
std::vector<SurgeonRequest> requests_for_precision(const ApplyOptions& options,
                                                   const Target* target,
                                                   const std::vector<std::string>& feeds);

/// Names are in any letter case. Throws `UsageError` with the valid choices.
const Target& find_target(std::string_view provider, std::string_view device);

/// The short name of a provider that is given by either name; in lower case if it is unknown.
std::string short_provider_name(std::string_view provider);

}  // namespace graft
