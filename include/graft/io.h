#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graft/model.h"

namespace graft {

struct ReadOptions {
  /// A name that is defined twice is an error. If this is set, a node or initializer that only
  /// repeats the first definition is dropped instead, and this is told the name.
  std::function<void(const std::string& name, bool is_initializer)> on_duplicate;
};

/// Reads an `.onnx` or `.onnxtxt` file. Weights stay on disk, so the files must outlive the model.
std::unique_ptr<Model> read_model(const std::string& path, const ReadOptions& options = {});

/// Reads a serialized `ModelProto`. Its external data is looked for in `folder`.
std::unique_ptr<Model> parse_model(std::string serialized, const std::string& folder = ".",
                                   const ReadOptions& options = {});

/// Reads ONNX's text syntax.
std::unique_ptr<Model> parse_model_text(const std::string& source);

/// By default each tensor stays inline or external as it was, and a new one follows the model.
/// A model that would pass protobuf's 2 GiB limit always gets external data.
struct WriteOptions {
  /// Moves every tensor of at least `size_threshold` bytes out, and keeps every smaller one in.
  bool save_as_external_data = false;
  uint64_t size_threshold = 1024;
  /// Also moves tensors that attributes hold.
  bool convert_attribute = false;
  /// If false, each tensor gets a file named after it.
  bool all_tensors_to_one_file = true;
  /// Empty means the model's file name plus ".data".
  std::string external_data_name;
  /// Leaves unchanged tensors in the input's data files, which must be under the output's folder.
  bool reuse_weights = false;
  /// Called as weights are written. It may throw to cancel.
  std::function<void(uint64_t done, uint64_t total)> progress;
};

struct WriteResult {
  /// The model, then its data files.
  std::vector<std::string> files;
  uint64_t bytes = 0;
  std::vector<std::string> warnings;
};

/// All or nothing: at every moment `path` holds a whole model, old or new, with its own data.
WriteResult write_model(const Model& model, const std::string& path,
                        const WriteOptions& options = {});

/// A `ModelProto` with every tensor inline.
std::string serialize_model(const Model& model);

/// ONNX's text syntax, which has no place for node metadata or most doc strings.
std::string print_model(const Model& model);

}  // namespace graft
