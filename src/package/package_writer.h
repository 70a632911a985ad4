#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "graft/io.h"
#include "io/other_models.h"
#include "package/package.h"
#include "package/staged_folder.h"

namespace graft {

/// Writes a package in which some files are replaced, and the others come across as they are.
/// Nothing shows in the output until `publish`.
class PackageWriter {
 public:
  /// Throws `UsageError` for an output that cannot take the package. An empty one is never written.
  /// `folder` is that of `output`.
  PackageWriter(const Package& input, std::filesystem::path output, StagedFolder& folder,
                bool reuses_weights);

  bool is_in_place() const { return in_place_; }

  void replace_model(const Component& component, std::unique_ptr<Model> model,
                     WriteOptions options);
  void replace_text(const std::string& file, std::string text);

  /// Writes everything out of sight. The files are named as they will be once published.
  WriteResult write();
  /// Returns warnings.
  std::vector<std::string> publish();

 private:
  struct NewModel {
    std::unique_ptr<Model> model;
    WriteOptions options;
  };

  std::filesystem::path final_path(const std::string& file) const {
    return folder_.destination() / file;
  }
  WriteResult write_files();
  void choose_carried_files();
  void copy_carried_files();
  /// Returns its warnings.
  std::vector<std::string> write_new_model(const std::string& file, const NewModel& model,
                                           OtherModels& others);
  bool has_file(const std::string& file) const;
  /// The models in and around the output that are to stay as they are.
  OtherModels other_models() const;
  bool is_of_input(const std::filesystem::path& path);
  void protect_input();
  void protect_later_edits() const;
  void protect_others();
  std::set<std::string> obsolete_files();

  const Package& input_;
  std::filesystem::path output_;
  StagedFolder& folder_;
  bool reuses_weights_;
  bool in_place_;
  std::map<std::string, NewModel> models_;
  std::map<std::string, std::string> texts_;
  /// The files that come across as they are, and those that are staged.
  std::set<std::string> carried_;
  std::set<std::string> written_;
  std::set<Entry> input_entries_;
};

}  // namespace graft
