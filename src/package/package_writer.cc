#include "package/package_writer.h"

#include <algorithm>

#include "graft/error.h"
#include "graft/format.h"
#include "io/model_output.h"
#include "io/whole_file.h"
#include "package/nested_output.h"
#include "platform/file_system.h"

namespace graft {

namespace fs = std::filesystem;

PackageWriter::PackageWriter(const Package& input, fs::path output, StagedFolder& folder,
                             bool reuses_weights)
    : input_(input),
      output_(std::move(output)),
      folder_(folder),
      reuses_weights_(reuses_weights),
      in_place_(!output_.empty() && id_of(folder.destination()) == id_of(input.root())) {
  if (output_.empty()) return;
  if (fs::exists(output_) ? !fs::is_directory(output_) : is_model_file(output_))
    throw UsageError(text("{}: the output of a package must be a folder", output_.string()),
                     "to rewrite one model alone, give its file as MODEL");
  if (reuses_weights_ && !in_place_)
    throw UsageError("--reuse_weights needs a package to be rewritten in place",
                     "a package must hold its own weights; leave the flag out");
  refuse_output_over_components(input_, folder_.destination());
}

void PackageWriter::replace_model(const Component& component, std::unique_ptr<Model> model,
                                  WriteOptions options) {
  models_[component.file] = {std::move(model), std::move(options)};
}

void PackageWriter::replace_text(const std::string& file, std::string text) {
  texts_[file] = std::move(text);
}

WriteResult PackageWriter::write() {
  const std::string hidden = (folder_.path() / "").string();
  try {
    return write_files();
  } catch (const Error& error) {
    // The user knows a file by where it was to go.
    const std::string message = error.what();
    if (!message.starts_with(hidden)) throw;
    throw Error((output_ / message.substr(hidden.size())).string(), error.hint());
  }
}

std::vector<std::string> PackageWriter::publish() {
  std::vector<std::string> warnings = folder_.publish([&] {
    if (in_place_) protect_later_edits();
    protect_others();
    return obsolete_files();
  });
  if (!in_place_) note_nested_output(input_, folder_.destination(), output_);
  return warnings;
}

WriteResult PackageWriter::write_files() {
  choose_carried_files();
  WriteResult result;
  OtherModels others = other_models();
  for (const auto& [file, model] : models_)
    std::ranges::move(write_new_model(file, model, others), std::back_inserter(result.warnings));
  for (const auto& [file, contents] : texts_) {
    write_file(folder_.path() / file, contents);
    carried_.erase(file);
    written_.insert(file);
  }
  if (!in_place_) copy_carried_files();
  for (const std::string& file : written_) {
    result.files.push_back((output_ / file).string());
    result.bytes += fs::file_size(folder_.path() / file);
  }
  return result;
}

void PackageWriter::choose_carried_files() {
  std::set<std::string> replaced;
  for (const auto& [file, model] : models_) replaced.insert(file);
  carried_ = input_.files();
  for (const std::string& file : replaced) carried_.erase(file);
  for (const std::string& file : data_only_of(input_.root(), replaced)) carried_.erase(file);
  // The listing passes over hidden files, and a killed run can leave a model that needs one.
  for (const Component& component : input_.components()) {
    if (in_place_ || replaced.contains(component.file)) continue;
    for (const fs::path& data : data_named_by(input_.root() / component.file))
      if (const std::string file = name_within(input_.root(), data);
          !file.starts_with("../") && fs::is_regular_file(input_.root() / file))
        carried_.insert(file);
  }
  if (!reuses_weights_) return;
  for (const auto& [file, model] : models_)
    for (const auto& [data, location] : reusable_files(*model.model, input_.root() / file))
      carried_.insert((fs::path(file).parent_path() / location).generic_string());
}

void PackageWriter::copy_carried_files() {
  written_.insert(carried_.begin(), carried_.end());
  protect_input();
  for (const std::string& file : carried_) {
    fs::create_directories((folder_.path() / file).parent_path());
    copy_file(input_.root() / file, folder_.path() / file, false);
  }
  // No run replaces data before its model, so unchanged models were copied with their own.
  for (const Component& component : input_.components()) input_.require_unchanged(component.file);
}

std::vector<std::string> PackageWriter::write_new_model(const std::string& file,
                                                        const NewModel& model,
                                                        OtherModels& others) {
  const auto is_reserved = [&](const std::string& location) {
    return has_file((fs::path(file).parent_path() / location).generic_string());
  };
  const FinalPlace place{in_place_ ? input_.root() / file : final_path(file), others, is_reserved};
  ModelOutput output(folder_.path() / file);
  output.stage(*model.model, model.options, &place);
  WriteResult result = output.publish();
  for (const fs::path path : result.files) {
    const std::string name = name_within(folder_.path(), path);
    if (has_file(name))
      throw Error(
          text("the weights of {} would go to {}, which the package already has", file, name),
          "choose another external_data_name");
    written_.insert(name);
  }
  return std::move(result.warnings);
}

bool PackageWriter::has_file(const std::string& file) const {
  return carried_.contains(file) || written_.contains(file);
}

OtherModels PackageWriter::other_models() const {
  std::vector<fs::path> replaced;
  for (const auto& [file, model] : models_) replaced.push_back(final_path(file));
  for (const std::string& file : carried_)
    if (!in_place_) replaced.push_back(final_path(file));
  OtherModels others(replaced);
  // Components can share weights through links from one folder to another.
  for (const Component& component : input_.components())
    if (in_place_) others.consider(final_path(component.file));
  return others;
}

bool PackageWriter::is_of_input(const fs::path& path) {
  if (input_entries_.empty())
    for (const std::string& file : input_.files())
      input_entries_.merge(entries_behind(input_.root() / file));
  return input_entries_.contains(entry_at(path));
}

// The input may lie in the output's folder, hold that folder, or be made of links into it.
void PackageWriter::protect_input() {
  const bool is_part_of_input = is_own_folder_of(input_, folder_.destination());
  for (const std::string& file : written_)
    if (const fs::path path = final_path(file);
        is_of_input(path) || (is_part_of_input && id_of_entry(path)))
      throw Error(text("{}: writing it would destroy a file of the input", path.string()),
                  "choose another folder for the output");
}

void PackageWriter::protect_later_edits() const {
  for (const std::string& file : written_) input_.require_unchanged(file);
}

void PackageWriter::protect_others() {
  if (reuses_weights_)
    for (const auto& [file, model] : models_)
      require_still_there(reusable_files(*model.model, input_.root() / file), final_path(file));
  OtherModels others = other_models();
  for (const std::string& file : written_) {
    const fs::path path = final_path(file);
    if (!is_model_file(file) && others.reader_of(path) &&
        !(is_taken(path) && have_same_bytes(path, folder_.path() / file)))
      others.require_no_reader(path);
  }
}

// The data of the models that are replaced goes with them, unless it has another use.
std::set<std::string> PackageWriter::obsolete_files() {
  std::set<std::string> replaced;
  for (const std::string& file : written_)
    if (is_model_file(file) && fs::exists(final_path(file))) replaced.insert(file);
  std::set<std::string> obsolete = data_only_of(folder_.destination(), replaced);
  OtherModels others = other_models();
  std::erase_if(obsolete, [&](const std::string& file) {
    const fs::path path = final_path(file);
    const bool is_behind_link = real_place(path) != path;
    const bool is_checkpoint = path.extension() == ".safetensors";
    return has_file(file) || is_behind_link || is_checkpoint || (!in_place_ && is_of_input(path)) ||
           others.reader_of(path) != nullptr;
  });
  return obsolete;
}

}  // namespace graft
