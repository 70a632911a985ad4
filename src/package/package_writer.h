#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "graft/io.h"
#include "package/package.h"
#include "package/staged_folder.h"

namespace graft {

/// Writes a package in which some files are replaced, and the others come across as they are.
/// Nothing shows in the output until `publish`.
class PackageWriter {
 public:
  /// Throws `UsageError` for an output that cannot take the package. An empty one is never written.
  PackageWriter(const Package& input, std::filesystem::path output, bool reuses_weights);

  /// Where to read a model from that `replace_model` may then be given.
  std::filesystem::path source_of(const Component& component);

  void replace_model(const Component& component, std::unique_ptr<Model> model,
                     WriteOptions options);
  void replace_text(const std::string& file, std::string text);

  /// Writes everything out of sight. The files are named as they will be once published.
  WriteResult write();
  void publish();

 private:
  struct NewModel {
    std::unique_ptr<Model> model;
    WriteOptions options;
  };

  StagedFolder& staged() { return staged_ ? *staged_ : staged_.emplace(output_); }
  WriteResult write_files();
  /// Returns its warnings.
  std::vector<std::string> write_new_model(const std::string& file, const NewModel& model);
  void carry(const std::string& file);
  bool has_file(const std::string& file) const;
  bool is_of_input(const std::filesystem::path& path);
  void protect_input();

  const Package& input_;
  std::filesystem::path output_;
  bool reuses_weights_;
  bool in_place_;
  std::map<std::string, NewModel> models_;
  std::map<std::string, std::string> texts_;
  std::optional<StagedFolder> staged_;
  /// The files that come across as they are, and those that are staged.
  std::set<std::string> carried_;
  std::set<std::string> written_;
  std::set<std::filesystem::path> links_;
  std::set<std::filesystem::path> input_files_;
};

}  // namespace graft
