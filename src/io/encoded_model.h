#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graft/io.h"
#include "io/external_data.h"
#include "io/input_files.h"

namespace graft {

/// What limits the choice of a model's data files.
struct DataPlaces {
  ReusedFiles reused = {};
  /// Locations that no new file may take, unless the options name it.
  std::vector<std::string> avoided = {};
};

/// A model that is ready to be written: its message is built and its weights have their places.
class EncodedModel {
 public:
  /// `path` decides between text and protobuf. `relocations` maps the location of each new data
  /// file to the one that the message is to name instead.
  EncodedModel(const Model& model, const std::filesystem::path& path, const WriteOptions& options,
               const DataPlaces& places = {},
               const std::map<std::string, std::string>& relocations = {});

  const Extents& message() const { return message_; }
  const std::vector<DataLayout::DataFile>& data_files() const { return data_files_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  Extents message_;
  std::vector<DataLayout::DataFile> data_files_;
  std::vector<std::string> warnings_;
};

/// Of the files that `write_model` makes with its default options.
uint64_t size_on_disk(const Model& model);

}  // namespace graft
