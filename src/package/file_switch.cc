#include "package/file_switch.h"

#include "io/entries.h"
#include "io/file_kind.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// What the work folder holds, besides the new files.
constexpr const char* kOldFiles = "old";
/// Those old files that are themselves links, exactly as they were.
constexpr const char* kOldLinks = "old-links";
/// The links that are to stand in the folder.
constexpr const char* kStandIns = "stand-ins";
/// The shared link, and what it is to become.
constexpr const char* kShown = "shown";
constexpr const char* kNext = "next";

}  // namespace

std::set<std::string> files_under(const fs::path& folder) {
  std::set<std::string> files;
  if (!is_taken(folder)) return files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    if (entry.is_symlink() || !entry.is_directory())
      files.insert(entry.path().lexically_relative(folder).generic_string());
  return files;
}

void sync_names(const fs::path& folder, const std::set<std::string>& names) {
  std::set<fs::path> done;
  for (const std::string& name : names)
    for (fs::path path = name; !path.empty(); path = path.parent_path())
      if (done.insert(path.parent_path()).second) sync_folder_of(folder / path);
}

fs::path FileSwitch::link_target(const std::string& name) const {
  return (work_ / kShown / name).lexically_relative((folder() / name).parent_path());
}

bool FileSwitch::prepare(const std::set<std::string>& names) const {
  std::error_code error;
  const auto make_link = [&](const fs::path& target, const fs::path& link) {
    if (!error) fs::create_directories(link.parent_path(), error);
    if (!error) fs::create_symlink(target, link, error);
  };
  for (const std::string& name : names) {
    const fs::path file = folder() / name;
    make_link(link_target(name), work_ / kStandIns / name);
    if (!id_of_entry(file)) continue;
    const bool is_link = fs::is_symlink(file);
    if (is_link) make_link(real_folder(file), work_ / kOldFiles / name);
    const fs::path kept = work_ / (is_link ? kOldLinks : kOldFiles) / name;
    if (!error) fs::create_directories(kept.parent_path(), error);
    if (!error) error = add_name(file, kept);
  }
  make_link(new_files_in({}), work_ / kNext);
  make_link(kOldFiles, work_ / kShown);
  if (is_disk_fault(error)) throw_system_error(folder(), "write to it", error);
  return !error;
}

// ONNX Runtime follows a link to data only if the model is a link to the same folder. So models
// are the first to become links, and the last to become files again.
void FileSwitch::turn(const std::set<std::string>& names) const {
  sync_names(work_, files_under(work_));
  for (const bool models : {true, false})
    for (const std::string& name : names)
      if (is_model_file(name) == models) rename_over(work_ / kStandIns / name, folder() / name);
  sync_names(folder(), names);
  rename_over(work_ / kNext, work_ / kShown);
  sync_folder_of(work_ / kShown);
}

void FileSwitch::settle() const {
  std::error_code error;
  const fs::path shown = fs::read_symlink(work_ / kShown, error);
  if (error) return;
  std::set<std::string> names = files_under(new_files_in(work_));
  names.merge(files_under(work_ / kOldFiles));
  for (const bool models : {false, true}) {
    for (const std::string& name : names) {
      const fs::path file = folder() / name;
      if (is_model_file(name) != models || fs::read_symlink(file, error) != link_target(name))
        continue;
      const bool was_link = shown == kOldFiles && id_of_entry(work_ / kOldLinks / name);
      const fs::path source = work_ / (was_link ? kOldLinks : shown) / name;
      if (id_of_entry(source)) {
        rename_over(source, file);
      } else if (const std::error_code cause = remove_file(file)) {
        throw_system_error(file, "remove it", cause);
      }
    }
  }
  sync_names(folder(), names);
}

}  // namespace graft
