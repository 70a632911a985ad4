// Writes a model and its data files so that no failure or kill leaves a mismatched pair.
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/encoded_model.h"
#include "io/staged_file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// Beyond this many, staged files give up their descriptors.
constexpr size_t kMostFilesKeptOpen = 64;

bool is_taken(const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; }

// Through a link, replacing the output's name would leave the input as it is.
bool replaces_input(const Model& model, const fs::path& path) {
  const auto resolved = [](const fs::path& file) {
    return fs::weakly_canonical(fs::absolute(file).parent_path()) / file.filename();
  };
  return model.file && resolved(model.file->path()) == resolved(path);
}

void protect_input(const Model& model, const fs::path& path,
                   const std::vector<std::string>& outputs) {
  const bool in_place = replaces_input(model, path);
  for (const std::string& output : outputs) {
    if (!is_taken(output) || (in_place && output != path)) continue;
    const auto is_output = [&](const auto& file) {
      // Removing one of several names of a file loses nothing.
      return file && file->is_at(output) &&
             (!fs::is_symlink(output) ||
              fs::weakly_canonical(fs::absolute(file->path()).parent_path()) ==
                  fs::weakly_canonical(fs::absolute(output).parent_path()));
    };
    if (std::ranges::any_of(model.data_files, is_output) ||
        (output != path && is_output(model.file)))
      throw Error(text("{}: writing it would destroy a file that the input needs", output),
                  "choose another name for the output");
  }
}

class ModelWriter {
 public:
  ModelWriter(const Model& model, fs::path path, const WriteOptions& options)
      : model_(model),
        path_(std::move(path)),
        options_(options),
        encoded_(model, path_.filename(), options),
        total_(encoded_.message_size()) {}

  WriteResult write() {
    WriteResult result{{path_}, 0, encoded_.warnings()};
    for (const DataLayout::DataFile& file : encoded_.data_files()) {
      result.files.push_back(path_.parent_path() / file.location);
      total_ += file.size;
    }
    protect_input(model_, path_, result.files);
    durable_ = std::ranges::any_of(result.files, is_taken);
    for (const std::string& file : result.files) folders_.create_for(file);

    for (const DataLayout::DataFile& file : encoded_.data_files()) stage(file);
    StagedFile message(path_, counter());
    stage(encoded_, message);
    result.bytes = done_;

    const bool swaps_data =
        is_taken(path_) && std::any_of(result.files.begin() + 1, result.files.end(), is_taken);
    const std::vector<fs::path> bridge = swaps_data ? publish_bridge() : std::vector<fs::path>();
    for (StagedFile& file : data_) file.publish();
    if (durable_) sync_folder_of(path_);
    message.publish();
    if (durable_) sync_folder_of(path_);
    for (const fs::path& name : bridge) ::unlink(name.c_str());
    if (options_.progress) options_.progress(total_, total_);
    return result;
  }

 private:
  StagedFile::Progress counter() {
    return [this](uint64_t count) {
      done_ += count;
      if (options_.progress && done_ < total_) options_.progress(done_, total_);
    };
  }

  void stage(const DataLayout::DataFile& layout) {
    StagedFile& file = data_.emplace_back(path_.parent_path() / layout.location, counter());
    file.reserve(layout.size);
    for (const auto& [tensor, offset] : layout.entries) {
      file.write(std::string(offset - file.size(), '\0'));
      tensor.storage()->stream(0, tensor.byte_size(), file);
    }
    file.finish(durable_);
    if (data_.size() > kMostFilesKeptOpen) file.park();
  }

  void stage(const EncodedModel& encoded, StagedFile& file) const {
    file.reserve(encoded.message_size());
    encoded.send_message(file);
    file.finish(durable_);
  }

  // Two files cannot be replaced in one step. So the model is first switched to the new data
  // under hidden names, which frees the real names. Returns the hidden ones.
  std::vector<fs::path> publish_bridge() {
    std::map<std::string, fs::path> locations;
    for (const DataLayout::DataFile& file : encoded_.data_files())
      locations[file.location] = hidden_sibling(file.location);
    StagedFile message(path_);
    const auto relocate = [&](const std::string& location) {
      return locations.at(location).string();
    };
    stage(EncodedModel(model_, path_.filename(), options_, relocate), message);

    std::vector<fs::path> names;
    for (size_t i = 0; i < data_.size(); ++i) {
      names.push_back(path_.parent_path() / locations.at(encoded_.data_files()[i].location));
      // Without hard links there is no bridge, and the two renames follow each other directly.
      if (!data_[i].link_as(names.back())) return names;
    }
    sync_folder_of(path_);
    message.publish();
    sync_folder_of(path_);
    return names;
  }

  const Model& model_;
  fs::path path_;
  const WriteOptions& options_;
  EncodedModel encoded_;
  NewFolders folders_;
  std::deque<StagedFile> data_;
  uint64_t total_;
  uint64_t done_ = 0;
  bool durable_ = false;
};

}  // namespace

WriteResult write_model(const Model& model, const std::string& path, const WriteOptions& options) {
  if (!fs::path(path).has_filename() || (is_taken(path) && fs::is_directory(path)))
    throw UsageError(text("{}: the output of a model file must be a file, not a folder", path),
                     text("try {}", (fs::path(path) / "model.onnx").string()));
  return ModelWriter(model, path, options).write();
}

}  // namespace graft
