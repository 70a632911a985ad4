#include "package/package.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "platform/cleanup.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

std::set<std::string> list_files(const fs::path& root, const std::vector<fs::path>& excluded,
                                 std::set<fs::path>& left_out) {
  struct Folder {
    fs::path relative;
    /// The real paths of this folder and of those that it was reached through.
    std::vector<fs::path> route;
  };
  std::set<std::string> files;
  std::vector<Folder> pending = {{{}, {fs::canonical(root)}}};
  while (!pending.empty()) {
    const Folder folder = std::move(pending.back());
    pending.pop_back();
    for (const fs::directory_entry& entry : fs::directory_iterator(root / folder.relative)) {
      const fs::path name = entry.path().filename();
      if (name == ".git" || is_hidden_sibling(name)) continue;
      if (entry.is_regular_file()) {
        files.insert((folder.relative / name).generic_string());
        continue;
      }
      // A run that was killed leaves such a link for a file that only the other version has.
      if (!entry.exists() && entry.is_symlink() && passes_hidden_sibling(fs::read_symlink(entry)))
        continue;
      if (!entry.exists())
        throw Error(text("{}: it is a link to nothing", entry.path().string()),
                    "the download looks incomplete; fetch the file again, or remove the link");
      if (!entry.is_directory())
        throw Error(text("{}: it is neither a file nor a folder", entry.path().string()));
      const fs::path real = fs::canonical(entry.path());
      if (std::ranges::count(excluded, real) > 0) {
        left_out.insert(real);
        continue;
      }
      if (std::ranges::count(folder.route, real) > 0)
        throw Error(text("{}: it is a link to a folder that holds it", entry.path().string()));
      pending.push_back({folder.relative / name, folder.route});
      pending.back().route.push_back(real);
    }
  }
  return files;
}

bool is_hidden(const fs::path& file) {
  return std::ranges::any_of(file, [](const fs::path& part) { return part.string()[0] == '.'; });
}

std::vector<Component> components_among(const std::set<std::string>& files) {
  std::map<fs::path, std::vector<fs::path>> by_folder;
  for (const fs::path file : files)
    if (is_model_file(file) && !is_hidden(file)) by_folder[file.parent_path()].push_back(file);
  std::vector<Component> components;
  for (const auto& [folder, models] : by_folder) {
    for (const fs::path& file : models) {
      const bool stands_for_folder =
          !folder.empty() && (models.size() == 1 || file.filename() == "model.onnx");
      const fs::path name = stands_for_folder ? folder : fs::path(file).replace_extension();
      components.push_back({name.generic_string(), file.generic_string()});
    }
  }
  return components;
}

// As "decoder" and "onnx/decoder_with_past_model" are for the decoder, and "vae_decoder" is not.
bool is_named_for(const Component& component, const std::string& part) {
  const std::string name = fs::path(component.name).filename().string();
  return name == part || name.starts_with(part + "_");
}

// Nothing if the model cannot be read.
std::optional<std::set<std::string>> try_data_of(const fs::path& root, const fs::path& model) {
  try {
    return data_of(root, model);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string name_within(const fs::path& root, const fs::path& file) {
  const fs::path base = fs::absolute(root).lexically_normal();
  return fs::absolute(file).lexically_normal().lexically_relative(base).generic_string();
}

Package::Package(fs::path root, const std::vector<fs::path>& excluded)
    : root_(std::move(root)),
      files_(list_files(root_, excluded, left_out_)),
      components_(components_among(files_)) {
  if (components_.empty())
    throw Error(text("{}: the folder holds no .onnx file", root_.string()),
                files_.contains("config.json") ? "graft capture exports a checkpoint to ONNX" : "");
  for (const std::string& file : files_) versions_.try_emplace(file, root_ / file);
}

void Package::require_unchanged(const std::string& file) const {
  if (const auto found = versions_.find(file); found != versions_.end())
    found->second.require_current(root_ / file);
}

const Component* Package::find(const std::string& name) const {
  auto found = std::ranges::find(components_, name, &Component::file);
  if (found == components_.end()) found = std::ranges::find(components_, name, &Component::name);
  return found == components_.end() ? nullptr : &*found;
}

const Component* Package::decoder(const std::string& configured_file) const {
  if (!configured_file.empty()) return find(configured_file);
  if (components_.size() == 1) return &components_.front();
  for (const char* name : {"decoder", "model"})
    if (const Component* named = find(name)) return named;
  const std::vector<const Component*> variants = decoder_variants();
  return variants.size() == 1 ? variants.front() : nullptr;
}

std::vector<const Component*> Package::decoder_variants() const {
  std::vector<const Component*> variants;
  for (const Component& component : components_)
    if (is_named_for(component, "decoder")) variants.push_back(&component);
  return variants;
}

bool Package::is_encoder_decoder() const {
  return !decoder_variants().empty() &&
         std::ranges::any_of(components_, [](const Component& component) {
           return is_named_for(component, "encoder");
         });
}

std::vector<std::string> Package::names() const {
  std::vector<std::string> names;
  names.reserve(components_.size());
  for (const Component& component : components_) names.push_back(printable(component.name));
  return names;
}

std::set<std::string> data_of(const fs::path& root, const fs::path& model) {
  ReadOptions lenient;
  lenient.on_duplicate = [](const std::string& /*name*/, bool /*is_initializer*/) {};
  const std::unique_ptr<Model> read = read_model((root / model).string(), lenient);
  std::set<std::string> files;
  for (const auto& file : read->data_files) files.insert(name_within(root, file->path()));
  return files;
}

std::set<std::string> data_only_of(const fs::path& root, const std::set<std::string>& replaced) {
  std::set<std::string> data;
  for (const std::string& model : replaced)
    if (auto files = try_data_of(root, model)) data.merge(*files);

  // A model's data is never above it, so only the folders on the way to a file can hold a reader.
  std::set<fs::path> folders;
  for (fs::path path : data)
    while (!path.empty()) folders.insert(path = path.parent_path());
  for (const fs::path& folder : folders) {
    for (const fs::directory_entry& entry : fs::directory_iterator(root / folder)) {
      const fs::path other = folder / entry.path().filename();
      if (!is_model_file(other) || is_hidden(other) || replaced.contains(other.generic_string()))
        continue;
      const auto needed = try_data_of(root, other);
      std::erase_if(data, [&](const std::string& file) {
        return needed ? needed->contains(file) : file.starts_with((folder / "").generic_string());
      });
    }
  }
  return data;
}

}  // namespace graft
