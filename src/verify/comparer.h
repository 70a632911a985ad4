#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graft/model.h"
#include "graft/verify.h"
#include "platform/cleanup.h"

namespace graft {

/// Has pairs of models compared by the Python package, on the user's own ONNX Runtime.
/// Its comparisons throw `VerificationNotRun` if the package cannot be run.
class Comparer {
 public:
  enum class Side : uint8_t { before, after };

  explicit Comparer(VerifyOptions options);

  /// Writes the model to a temporary file, which it returns.
  std::filesystem::path submit(size_t pair, Side side, const Model& model) const;
  /// Compares submitted pairs in one process, up to the first that differs. The CPU stands in for a
  /// missing provider, and an error that the result declares is only measured. The provider is not
  /// asked about operators that are gone again from `result`.
  std::vector<Verification> compare_rewrites(const std::vector<size_t>& pairs, const Model& result);
  /// The same for one pair, on those of the options' feeds that suit it, which it adds to `used`.
  /// If none does, inputs are made up.
  Verification compare_on_feeds(size_t pair, std::vector<std::string>& used);
  bool has_feeds() const { return !options_.feeds.empty(); }
  /// As `graft verify` does, on the options' feeds and these.
  Verification compare_files(const std::filesystem::path& before,
                             const std::filesystem::path& after,
                             const std::vector<std::string>& feeds);
  const std::string& provider() const { return options_.execution_provider; }
  /// What the comparisons so far have to say of the provider, such as that the CPU stood in.
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// Moves a pair to a folder that outlives this object, as `before.onnx` and `after.onnx`.
  std::filesystem::path keep(size_t pair) const;

 private:
  std::filesystem::path folder_of(size_t pair) const {
    return scratch_.path() / std::to_string(pair);
  }
  std::filesystem::path file_of(size_t pair, Side side) const;
  std::filesystem::path answer_file() const { return scratch_.path() / "answer.json"; }
  std::vector<Verification> ask_python(const char* question,
                                       const std::vector<std::string>& arguments);

  VerifyOptions options_;
  Temporary scratch_;
  std::vector<std::string> warnings_;
};

}  // namespace graft
