#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graft/report.h"
#include "platform/staged_file.h"

namespace graft {

/// A report on its way to a .json or .html file. Whatever can go wrong with it does so before the
/// model is published.
class ReportFile {
 public:
  /// Throws if the path is of another kind, or cannot be written.
  explicit ReportFile(std::filesystem::path path);

  /// Throws `UsageError` if the report would replace or obstruct one of these. It may replace an
  /// earlier report that has become part of a package.
  void keep_clear_of(const std::vector<std::filesystem::path>& read,
                     const std::vector<std::filesystem::path>& written) const;

  /// Writes it out of sight.
  void stage(const Report& report);
  /// `report` may have gained warnings since it was staged.
  void publish(const Report& report);

 private:
  void open();
  std::string render(const Report& report) const;

  std::filesystem::path path_;
  std::string staged_text_;
  std::optional<StagedFile> file_;
};

}  // namespace graft
