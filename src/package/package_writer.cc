#include "package/package_writer.h"

#include <algorithm>

#include "graft/error.h"
#include "graft/format.h"
#include "io/whole_file.h"

namespace graft {

namespace fs = std::filesystem;

PackageWriter::PackageWriter(const Package& input, fs::path output, bool reuses_weights)
    : input_(input),
      output_(std::move(output)),
      reuses_weights_(reuses_weights),
      in_place_(!output_.empty() && real_folder(output_) == real_folder(input.root())) {
  if (output_.empty()) return;
  if (fs::exists(output_) ? !fs::is_directory(output_) : is_model_file(output_))
    throw UsageError(text("{}: the output of a package must be a folder", output_.string()),
                     "to rewrite one model alone, give its file as MODEL");
  if (reuses_weights_ && !in_place_)
    throw UsageError("--reuse_weights needs a package to be rewritten in place",
                     "a package must hold its own weights; leave the flag out");
}

// Weights are reused only by a model that is written beside them, so it is read through links in
// the staged folder.
fs::path PackageWriter::source_of(const Component& component) {
  if (!reuses_weights_) return input_.root() / component.file;
  std::set<std::string> files = data_of(input_.root(), component.file);
  files.insert(component.file);
  for (const std::string& file : files) {
    const fs::path link = staged().path() / file;
    fs::create_directories(link.parent_path());
    if (links_.insert(link).second) fs::create_symlink(staged().destination() / file, link);
  }
  return staged().path() / component.file;
}

void PackageWriter::replace_model(const Component& component, std::unique_ptr<Model> model,
                                  WriteOptions options) {
  models_[component.file] = {std::move(model), std::move(options)};
}

void PackageWriter::replace_text(const std::string& file, std::string text) {
  texts_[file] = std::move(text);
}

WriteResult PackageWriter::write() {
  const std::string hidden = (staged().path() / "").string();
  try {
    return write_files();
  } catch (const Error& error) {
    // The user knows a file by where it was to go.
    const std::string message = error.what();
    if (!message.starts_with(hidden)) throw;
    throw Error((output_ / message.substr(hidden.size())).string(), error.hint());
  }
}

void PackageWriter::publish() {
  // The data of the models that are replaced goes with them.
  const fs::path& destination = staged().destination();
  std::set<std::string> replaced;
  for (const std::string& file : written_)
    if (is_model_file(file) && fs::exists(destination / file)) replaced.insert(file);
  std::set<std::string> obsolete = data_only_of(destination, replaced);
  std::erase_if(obsolete, [&](const std::string& file) {
    return carried_.contains(file) || (!in_place_ && is_of_input(destination / file));
  });
  staged().publish(obsolete);
}

WriteResult PackageWriter::write_files() {
  std::set<std::string> replaced;
  for (const auto& [file, model] : models_) replaced.insert(file);
  carried_ = input_.files();
  for (const std::string& file : replaced) carried_.erase(file);
  if (!reuses_weights_)
    for (const std::string& file : data_only_of(input_.root(), replaced)) carried_.erase(file);

  WriteResult result;
  for (const auto& [file, model] : models_)
    std::ranges::move(write_new_model(file, model), std::back_inserter(result.warnings));
  for (const fs::path& link : links_)
    if (fs::is_symlink(link)) fs::remove(link);
  for (const auto& [file, contents] : texts_) {
    write_file(staged().path() / file, contents);
    carried_.erase(file);
    written_.insert(file);
  }
  if (!in_place_) {
    for (const std::string& file : carried_) carry(file);
    protect_input();
  }
  for (const std::string& file : written_) {
    result.files.push_back((output_ / file).string());
    result.bytes += fs::file_size(staged().path() / file);
  }
  return result;
}

std::vector<std::string> PackageWriter::write_new_model(const std::string& file,
                                                        const NewModel& model) {
  WriteOptions options = model.options;
  // The usual name is taken if another model shares the old data file.
  if (options.external_data_name.empty() && !reuses_weights_) {
    std::string name = file + ".data";
    for (int n = 1; has_file(name); ++n) name = text("{}.{}.data", file, n);
    options.external_data_name = fs::path(name).filename().string();
  }
  WriteResult result = write_model(*model.model, (staged().path() / file).string(), options);
  for (const fs::path path : result.files) {
    if (fs::is_symlink(path)) continue;
    const std::string name = name_within(staged().path(), path);
    if (has_file(name))
      throw Error(
          text("the weights of {} would go to {}, which the package already has", file, name),
          "choose another external_data_name");
    written_.insert(name);
  }
  return std::move(result.warnings);
}

void PackageWriter::carry(const std::string& file) {
  const fs::path path = staged().path() / file;
  fs::create_directories(path.parent_path());
  copy_file(input_.root() / file, path, false);
  written_.insert(file);
}

bool PackageWriter::has_file(const std::string& file) const {
  return carried_.contains(file) || written_.contains(file);
}

bool PackageWriter::is_of_input(const fs::path& path) {
  if (input_files_.empty())
    for (const std::string& file : input_.files())
      input_files_.insert(fs::canonical(input_.root() / file));
  return input_files_.contains(path);
}

// The input may lie in the output's folder, or be made of links into it.
void PackageWriter::protect_input() {
  for (const std::string& file : written_)
    if (const fs::path path = staged().destination() / file; is_of_input(path))
      throw Error(text("{}: writing it would destroy a file of the input", path.string()),
                  "choose another folder for the output");
}

}  // namespace graft
