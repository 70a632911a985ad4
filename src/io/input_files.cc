#include "io/input_files.h"

#include <set>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/external_data.h"
#include "platform/cleanup.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

/// A name in a folder, which is what a rename replaces. Other names of the same file, hard or
/// symbolic, are other entries, and replacing those loses nothing.
struct Entry {
  FileId folder;
  FileId file;
  /// In lower case, as a file system may ignore it; `file` tells such names apart elsewhere.
  std::string name;

  auto operator<=>(const Entry&) const = default;
};

std::optional<Entry> entry_at(const fs::path& path) {
  const std::optional<FileId> folder = id_of(fs::absolute(path).parent_path());
  const std::optional<FileId> file = id_of_entry(path);
  if (!folder || !file) return std::nullopt;
  return Entry{*folder, *file, lowercase(path.filename().string())};
}

// The file's own entry, and those that symbolic links lead through from there.
std::set<Entry> entries_behind(const File& file) {
  std::set<Entry> entries;
  std::error_code error;
  for (fs::path path = file.path(); !error;
       path = path.parent_path() / fs::read_symlink(path, error)) {
    const std::optional<Entry> entry = entry_at(path);
    if (!entry || !entries.insert(*entry).second) break;
  }
  return entries;
}

}  // namespace

bool replaces_input(const Model& model, const fs::path& output) {
  if (!model.file) return false;
  const std::optional<Entry> input = entry_at(model.file->path());
  const std::optional<Entry> replaced = entry_at(output);
  // Through a link from another folder, the input would look for the new data in that folder.
  return input && replaced && input->folder == replaced->folder &&
         entries_behind(*model.file).contains(*replaced);
}

void protect_input(const Model& model, const std::vector<fs::path>& outputs, bool reuses_data) {
  const bool in_place = replaces_input(model, outputs.front());
  std::set<Entry> needed;
  if (model.file && !in_place) needed = entries_behind(*model.file);
  if (!in_place || reuses_data)
    for (const auto& file : model.data_files) needed.merge(entries_behind(*file));
  for (const fs::path& output : outputs) {
    if (const std::optional<Entry> entry = entry_at(output); entry && needed.contains(*entry))
      throw Error(text("{}: writing it would destroy a file that the input needs", output.string()),
                  "choose another name for the output");
  }
}

std::map<const File*, std::string> reusable_locations(const Model& model, const fs::path& output) {
  const fs::path folder = fs::absolute(output).parent_path();
  std::map<const File*, std::string> locations;
  for (const auto& file : model.data_files) {
    const fs::path path = fs::absolute(file->path());
    if (is_hidden_sibling(path)) continue;  // A killed run left it, and a later one removes it.
    const auto leads_there = [&](const fs::path& location) {
      return stays_inside(location) && file->is_at(folder / location);
    };
    fs::path location = path.lexically_normal().lexically_relative(folder.lexically_normal());
    if (!leads_there(location))
      location = fs::relative(path.parent_path(), folder) / path.filename();
    if (!leads_there(location))
      throw UsageError(text("{}: reuse_weights cannot refer to {}, which is outside its folder",
                            output.string(), file->path().string()),
                       "put the output beside the input");
    locations[file.get()] = location.lexically_normal().generic_string();
  }
  return locations;
}

}  // namespace graft
