// Writes a model and its data files so that no failure or kill leaves a mismatched pair.
#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/encoded_model.h"
#include "io/input_files.h"
#include "io/whole_file.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

class ModelWriter {
 public:
  ModelWriter(const Model& model, fs::path path, const WriteOptions& options)
      : model_(model),
        path_(std::move(path)),
        options_(options),
        encoded_(model, path_, options),
        in_place_(replaces_input(model, path_)),
        files_{path_},
        result_{{}, encoded_.message().size(), encoded_.warnings()} {
    for (const DataLayout::DataFile& file : encoded_.data_files()) {
      files_.push_back(path_.parent_path() / file.location);
      result_.bytes += file.contents.size();
    }
  }

  WriteResult write() {
    protect_input(model_, files_, options_.reuse_weights);
    durable_ = std::ranges::any_of(files_, is_taken);
    for (const fs::path& file : files_) folders_.create_for(file);
    stage();
    // The last chance to cancel.
    if (options_.progress) options_.progress(result_.bytes, result_.bytes);

    const auto lock = defer_signals();
    if (is_taken(path_) && std::ranges::any_of(data_paths(), is_taken)) {
      publish_over_old_data();
    } else {
      publish();
      sweep();
    }
    for (const fs::path& file : files_) result_.files.push_back(file.string());
    return result_;
  }

 private:
  std::span<const fs::path> data_paths() const { return std::span(files_).subspan(1); }

  // All hidden names are the model file's, so that the next run finds any that this one leaves.
  fs::path hidden_beside(const fs::path& file) const {
    return hidden_sibling(file.parent_path() / path_.filename());
  }

  void stage() {
    uint64_t done = 0;
    const CountBytes count = [&](uint64_t bytes) {
      done += bytes;
      if (options_.progress && done < result_.bytes) options_.progress(done, result_.bytes);
    };
    message_.emplace(path_, hidden_beside(path_));
    for (const fs::path& path : data_paths()) {
      const Extents& contents = encoded_.data_files()[data_.size()].contents;
      fill(data_.emplace_back(path, hidden_beside(path)), contents, durable_, count);
      if (data_.size() > kMostFilesKeptOpen) data_.back().park();
    }
    fill(*message_, encoded_.message(), durable_, count);
  }

  void publish() {
    std::deque<Temporary> added;
    for (const fs::path& path : data_paths())
      if (!is_taken(path)) added.emplace_back(path);
    for (StagedFile& file : data_) file.publish();
    if (!data_.empty()) sync_names();
    message_->publish();
    for (Temporary& file : added) file.keep();
    sync_names();
  }

  // Two files cannot be replaced in one step. So the model is first switched to the new data
  // under hidden names, which frees the real ones.
  void publish_over_old_data() {
    std::map<std::string, std::string> relocations;
    std::deque<Temporary> hidden;
    for (size_t i = 0; i < data_.size(); ++i) {
      const DataLayout::DataFile& file = encoded_.data_files()[i];
      relocations[file.location] = hidden_beside(file.location).generic_string();
      const fs::path name = path_.parent_path() / relocations[file.location];
      hidden.emplace_back(name);
      if (!data_[i].link_as(name)) write_now(name, file.contents);
    }
    sync_names();
    write_now(path_, EncodedModel(model_, path_, options_, relocations).message());
    for (Temporary& file : hidden) file.keep();
    sync_names();

    try {
      publish();
      sweep();
    } catch (const Error& error) {
      files_.resize(1);
      for (const Temporary& file : hidden) files_.push_back(file.path());
      result_.warnings.push_back(text("{}. The model is whole, but its data is in {}", error.what(),
                                      hidden.front().path().string()));
    }
  }

  void write_now(const fs::path& path, const Extents& contents) const {
    StagedFile file(path, hidden_beside(path));
    fill(file, contents, true);
    file.publish();
  }

  // The model's name, in each folder that is written to.
  std::set<fs::path> places() const {
    std::set<fs::path> all;
    for (const fs::path& file : files_) all.insert(file.parent_path() / path_.filename());
    return all;
  }

  void sync_names() const {
    if (!durable_) return;
    for (const fs::path& place : places()) sync_folder_of(place);
  }

  void sweep() const {
    const auto input_needs = [&](const fs::path& leftover) {
      return !in_place_ && std::ranges::any_of(model_.data_files, [&](const auto& file) {
        return file->is_at(leftover);
      });
    };
    for (const fs::path& place : places()) remove_leftovers(place, input_needs);
  }

  const Model& model_;
  fs::path path_;
  const WriteOptions& options_;
  EncodedModel encoded_;
  bool in_place_;
  /// The model, then its data files.
  std::vector<fs::path> files_;
  WriteResult result_;
  bool durable_ = false;
  NewFolders folders_;
  std::deque<StagedFile> data_;
  std::optional<StagedFile> message_;
};

}  // namespace

WriteResult write_model(const Model& model, const std::string& path, const WriteOptions& options) {
  if (!fs::path(path).has_filename() || (is_taken(path) && fs::is_directory(path)))
    throw UsageError(text("{}: the output of a model file must be a file, not a folder", path),
                     text("try {}", (fs::path(path) / "model.onnx").string()));
  return ModelWriter(model, path, options).write();
}

}  // namespace graft
