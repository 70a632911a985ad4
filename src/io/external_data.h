#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensor/extents.h"

namespace graft {

/// A model may have more data files than a process may have open.
inline constexpr size_t kMostFilesKeptOpen = 64;

/// Whether a relative path stays in the folder that it starts from. Symbolic links are not
/// followed for this: model caches are made of them.
bool stays_inside(const std::filesystem::path& location);

/// Opens the external data of one model.
class DataFiles {
 public:
  explicit DataFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// `entries` are a tensor's `external_data`, and `what` names it in errors.
  std::shared_ptr<const Storage> open(const std::map<std::string, std::string>& entries,
                                      uint64_t byte_size, const std::string& what);

  std::vector<std::shared_ptr<const File>> opened() const;

 private:
  std::shared_ptr<const File> open_file(const std::string& location, const std::string& what) const;

  std::filesystem::path folder_;
  std::map<std::string, std::shared_ptr<const File>> files_;
};

/// Decides where each external tensor of a new model goes.
class DataLayout {
 public:
  struct DataFile {
    std::string location;
    Extents contents;
  };
  struct Place {
    size_t file;
    uint64_t offset;
  };

  /// Without `shared_location`, each tensor gets a file named after it, but none of `reserved`.
  DataLayout(std::optional<std::string> shared_location, const std::vector<std::string>& reserved);

  /// Tensors that are the same bytes share one place.
  Place add(const Tensor& tensor, const std::string& name);

  const std::vector<DataFile>& files() const { return files_; }

 private:
  std::string file_name_for(const std::string& tensor_name);

  std::optional<std::string> shared_location_;
  std::vector<DataFile> files_;
  std::unordered_map<std::string, Place> placed_;
  /// In lower case, each with how often it was asked for.
  std::map<std::string, int> names_taken_;
};

}  // namespace graft
