#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "io/entries.h"

namespace graft {

/// The data files that a model file names, whether they exist or not. It loads no weights, and
/// gives nothing for a file that is no model.
std::vector<std::filesystem::path> data_named_by(const std::filesystem::path& model);

/// Finds the models that a write would break, because they read a file that it replaces.
class OtherModels {
 public:
  /// `own` are the models that the write is about. They and links to them do not count.
  explicit OtherModels(const std::vector<std::filesystem::path>& own);

  /// Adds a model that `reader_of` might not come across.
  void consider(const std::filesystem::path& model);

  /// Looks in the file's folder and those above it, as a model's data is never above the model.
  /// A model counts even if the file is missing, for it would take a new one for its own.
  /// Null if there is none.
  const std::filesystem::path* reader_of(const std::filesystem::path& file);

  /// Throws if there is one.
  void require_no_reader(const std::filesystem::path& file);

 private:
  enum class Search : uint8_t { by_name, every_file };

  void search(const std::filesystem::path& folder, Search how);

  std::set<Entry> own_;
  /// Their real paths, which stay the same if another run replaces one.
  std::set<std::filesystem::path> own_places_;
  std::set<std::pair<std::filesystem::path, Search>> searched_;
  std::set<std::filesystem::path> considered_;
  std::map<Entry, std::filesystem::path> readers_;
};

}  // namespace graft
