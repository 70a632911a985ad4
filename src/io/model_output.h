#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "graft/io.h"
#include "io/encoded_model.h"
#include "io/file_version.h"
#include "io/other_models.h"
#include "platform/lock.h"
#include "platform/staged_file.h"

namespace graft {

/// For a model that is written in one place in order to be moved to another.
struct FinalPlace {
  std::filesystem::path path;
  /// The models around that path.
  OtherModels& others;
  /// Whether something else is going to be at this location, counted from the model's folder.
  std::function<bool(const std::string&)> is_reserved;
};

/// Writes a model and its data files so that no failure or kill leaves a mismatched pair, and no
/// other model loses its data. Other runs towards the same path wait while this object lives, so
/// make it before reading a model that it may replace.
class ModelOutput {
 public:
  explicit ModelOutput(std::filesystem::path path, WhileWaiting while_waiting = {});

  /// Writes everything out of sight. `model` has to live until it is published.
  const WriteResult& stage(const Model& model, const WriteOptions& options,
                           const FinalPlace* final_place = nullptr);
  const WriteResult& publish();

 private:
  std::span<const std::filesystem::path> data_paths() const { return std::span(files_).subspan(1); }
  OtherModels other_models() const;
  void choose_reused_files(const std::filesystem::path& home);
  void encode(const FinalPlace& place);
  void protect_others(OtherModels& others) const;
  void write_out_of_sight(const std::filesystem::path& home);
  void move_into_place();
  void move_over_old_data();
  void write_now(const std::filesystem::path& path, const Extents& contents,
                 const std::filesystem::path& access_model) const;
  std::filesystem::path hidden_beside(const std::filesystem::path& file) const;
  std::set<std::filesystem::path> places() const;
  void sync_names() const;
  void sweep() const;

  std::filesystem::path path_;
  WhileWaiting while_waiting_;
  NewFolders folders_;
  std::optional<FileLock> lock_;
  /// Of what was at the path before the model was read.
  std::optional<FileVersion> old_version_;

  const Model* model_ = nullptr;
  WriteOptions options_;
  bool in_place_ = false;
  bool is_final_ = true;
  bool durable_ = false;
  DataPlaces data_places_;
  std::optional<EncodedModel> encoded_;
  /// The model, then its data files.
  std::vector<std::filesystem::path> files_;
  WriteResult result_;
  std::deque<StagedFile> data_;
  std::optional<StagedFile> message_;
};

}  // namespace graft
