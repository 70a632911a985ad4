#include "io/model_output.h"

#include <algorithm>
#include <map>

#include "graft/error.h"
#include "graft/text.h"
#include "io/file_kind.h"
#include "io/whole_file.h"
#include "platform/attributes.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// A data file under a new name is to be as private as the weights that it replaces.
fs::path holder_of_weights(const fs::path& model) {
  for (const fs::path& data : data_named_by(model))
    if (is_taken(data)) return data;
  return model;
}

}  // namespace

ModelOutput::ModelOutput(fs::path path, WhileWaiting while_waiting)
    : path_(std::move(path)), while_waiting_(std::move(while_waiting)) {
  if (!path_.has_filename() || (is_taken(path_) && fs::is_directory(path_)))
    throw UsageError(
        text("{}: the output of a model file must be a file, not a folder", path_.string()),
        text("try {}", (path_ / "model.onnx").string()));
  if (is_taken(real_place(path_)))
    lock_.emplace(lock_for_output(real_place(path_)), while_waiting_);
  old_version_.emplace(real_place(path_));
}

const WriteResult& ModelOutput::stage(const Model& model, const WriteOptions& options,
                                      const FinalPlace* final_place) {
  model_ = &model;
  options_ = options;
  is_final_ = final_place == nullptr;
  in_place_ = replaces_input(model, path_);
  OtherModels others = other_models();
  const FinalPlace place = final_place ? *final_place : FinalPlace{path_, others, {}};
  if (options.reuse_weights) choose_reused_files(place.path);
  encode(place);

  files_ = {path_};
  result_.bytes = encoded_->message().size();
  for (const DataLayout::DataFile& file : encoded_->data_files()) {
    files_.push_back(path_.parent_path() / file.location);
    result_.bytes += file.contents.size();
  }
  for (const fs::path& file : files_) result_.files.push_back(file.string());
  std::ranges::copy(encoded_->warnings(), std::back_inserter(result_.warnings));
  protect_input(model, files_, data_places_.reused);
  if (is_final_) protect_others(others);

  for (const fs::path& file : files_) folders_.create_for(file);
  if (is_final_ && !lock_) lock_.emplace(lock_for_output(path_), while_waiting_);
  durable_ = std::ranges::any_of(files_, is_taken);
  write_out_of_sight(place.path);
  // The last chance to cancel.
  if (options_.progress) options_.progress(result_.bytes, result_.bytes);
  return result_;
}

const WriteResult& ModelOutput::publish() {
  std::optional<FileLock> folder;
  if (is_final_) {
    folder.emplace(lock_for_folder(path_.parent_path()), while_waiting_);
    // A write can take minutes, in which others go on working in the folder.
    if (in_place_) old_version_->require_current(path_);
    require_still_there(data_places_.reused, path_);
    OtherModels others = other_models();
    if (std::ranges::any_of(data_paths(), is_taken)) protect_others(others);
  }
  const auto signals = defer_signals();
  if (is_taken(path_) && std::ranges::any_of(data_paths(), is_taken)) {
    move_over_old_data();
  } else {
    move_into_place();
    sweep();
  }
  return result_;
}

// The input has a stricter protection of its own.
OtherModels ModelOutput::other_models() const {
  std::vector<fs::path> own = {path_};
  if (model_->file) own.push_back(model_->file->path());
  return OtherModels(own);
}

void ModelOutput::choose_reused_files(const fs::path& home) {
  data_places_.reused = reusable_files(*model_, home);
  const auto& files = model_->data_files;
  if (files.empty())
    result_.warnings.emplace_back("reuse_weights has no effect, as the input has no data file");
  const auto linked = std::ranges::find_if(files, [&](const auto& file) {
    return !data_places_.reused.contains(file.get()) && !is_hidden_sibling(file->path());
  });
  if (linked != files.end())
    result_.warnings.push_back(
        text("the weights in {} are copied in spite of reuse_weights: it is a link that leaves "
             "the output's folder, and ONNX Runtime would refuse to follow it",
             (*linked)->path().string()));
}

void ModelOutput::encode(const FinalPlace& place) {
  const bool has_given_name =
      options_.all_tensors_to_one_file && !options_.external_data_name.empty();
  // A file that is named after a tensor can have any name, so it replaces only the old model's.
  std::set<Entry> old_data;
  if (!options_.all_tensors_to_one_file)
    for (const fs::path& file : data_named_by(place.path)) old_data.insert(entry_at(file));
  const auto is_unavailable = [&](const std::string& location) {
    const fs::path file = place.path.parent_path() / location;
    return (place.is_reserved && place.is_reserved(location)) || place.others.reader_of(file) ||
           (!options_.all_tensors_to_one_file && is_taken(file) &&
            !old_data.contains(entry_at(file)));
  };
  std::vector<std::string>& avoided = data_places_.avoided;
  size_t known = 0;
  do {
    known = avoided.size();
    encoded_.emplace(*model_, path_, options_, data_places_);
    for (const DataLayout::DataFile& file : encoded_->data_files())
      if (!has_given_name && is_unavailable(file.location)) avoided.push_back(file.location);
  } while (avoided.size() > known);
}

void ModelOutput::protect_others(OtherModels& others) const {
  if (!is_model_file(path_)) others.require_no_reader(path_);
  for (const fs::path& file : data_paths()) others.require_no_reader(file);
}

void ModelOutput::write_out_of_sight(const fs::path& home) {
  uint64_t done = 0;
  const CountBytes count = [&](uint64_t bytes) {
    done += bytes;
    if (options_.progress && done < result_.bytes) options_.progress(done, result_.bytes);
  };
  message_.emplace(path_, hidden_beside(path_));
  if (!is_final_) copy_access(home, message_->contents().handle());
  std::optional<fs::path> old_weights;
  for (const fs::path& path : data_paths()) {
    const DataLayout::DataFile& data = encoded_->data_files()[data_.size()];
    StagedFile& file = data_.emplace_back(path, hidden_beside(path));
    if (!is_taken(path)) {
      if (!old_weights) old_weights = holder_of_weights(home);
      copy_access(*old_weights, file.contents().handle());
    }
    fill(file, data.contents, durable_, count);
    if (data_.size() > kMostFilesKeptOpen) file.park();
  }
  fill(*message_, encoded_->message(), durable_, count);
}

void ModelOutput::move_into_place() {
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
void ModelOutput::move_over_old_data() {
  std::map<std::string, std::string> relocations;
  std::deque<Temporary> hidden;
  for (size_t i = 0; i < data_.size(); ++i) {
    const DataLayout::DataFile& file = encoded_->data_files()[i];
    relocations[file.location] = hidden_beside(file.location).generic_string();
    const fs::path name = path_.parent_path() / relocations[file.location];
    hidden.emplace_back(name);
    if (!data_[i].link_as(name)) write_now(name, file.contents, data_paths()[i]);
  }
  sync_names();
  write_now(path_, EncodedModel(*model_, path_, options_, data_places_, relocations).message(),
            path_);
  for (Temporary& file : hidden) file.keep();
  sync_names();

  try {
    move_into_place();
    sweep();
  } catch (const Error& error) {
    result_.files.resize(1);
    for (const Temporary& file : hidden) result_.files.push_back(file.path().string());
    result_.warnings.push_back(text("{}. The model is whole, but its data is in {}", error.what(),
                                    hidden.front().path().string()));
  }
}

void ModelOutput::write_now(const fs::path& path, const Extents& contents,
                            const fs::path& access_model) const {
  StagedFile file(path, hidden_beside(path));
  copy_access(access_model, file.contents().handle());
  fill(file, contents, true);
  file.publish();
}

// All hidden names are the model file's, so that the next run finds any that this one leaves.
fs::path ModelOutput::hidden_beside(const fs::path& file) const {
  return hidden_sibling(file.parent_path() / path_.filename());
}

// The model's name, in each folder that is written to.
std::set<fs::path> ModelOutput::places() const {
  std::set<fs::path> all;
  for (const fs::path& file : files_) all.insert(file.parent_path() / path_.filename());
  return all;
}

void ModelOutput::sync_names() const {
  if (!durable_) return;
  for (const fs::path& place : places()) sync_folder_of(place);
}

void ModelOutput::sweep() const {
  OtherModels others = other_models();
  const auto is_needed = [&](const fs::path& leftover) {
    const auto is_leftover = [&](const auto& file) { return file->is_at(leftover); };
    if (!in_place_ && std::ranges::any_of(model_->data_files, is_leftover)) return true;
    // This run's own hidden names are further names of its data, and too young to have readers.
    const auto is_same_file = [&](const fs::path& data) { return id_of(data) == id_of(leftover); };
    return (data_paths().empty() || !is_same_file(data_paths().front())) &&
           others.reader_of(leftover) != nullptr;
  };
  for (const fs::path& place : places()) remove_leftovers(place, is_needed);
}

}  // namespace graft
