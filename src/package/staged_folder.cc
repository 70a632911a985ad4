#include "package/staged_folder.h"

#include <tuple>

#include "graft/error.h"
#include "graft/text.h"
#include "package/package.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

std::set<std::string> files_under(const fs::path& folder) {
  std::set<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    if (!entry.is_directory())
      files.insert(entry.path().lexically_relative(folder).generic_string());
  return files;
}

// Whatever could stop the files from being moved in is found before the first one is.
void check_room(const fs::path& folder, const fs::path& file) {
  if (is_real_folder(folder / file))
    throw Error(text("{}: it is a folder, and the package has a file of that name",
                     (folder / file).string()));
  fs::path parent = folder;
  for (const fs::path& part : file.parent_path()) {
    if (!fs::exists(fs::symlink_status(parent / part))) break;
    parent /= part;
    if (!is_real_folder(parent))
      throw Error(text("{}: it is a file or a link, and the package has a folder of that name",
                       parent.string()),
                  "write the package to another folder");
  }
  require_writable(parent);
}

// Gives everything under `from` a second name under `to`, unless that name is taken or `skipped`.
std::error_code link_tree(const fs::path& from, const fs::path& to,
                          const std::set<std::string>& skipped) {
  std::error_code error;
  for (fs::recursive_directory_iterator at(from, error), end; !error && at != end;) {
    const fs::path relative = at->path().lexically_relative(from);
    const fs::path name = to / relative;
    if (is_real_folder(at->path())) {
      fs::create_directory(name, at->path(), error);
    } else if (!skipped.contains(relative.generic_string())) {
      error = add_name(at->path(), name);
      if (error == std::errc::file_exists) error.clear();
    }
    if (!error) at.increment(error);
  }
  return error;
}

// Models go first and come last, so that none is ever seen with data that is not its own.
void move_files(const std::set<std::string>& files, const std::set<std::string>& obsolete,
                const fs::path& from, const fs::path& to) {
  for (const std::string& file : files) fs::create_directories((to / file).parent_path());
  for (const std::string& file : files)
    if (is_model_file(file)) fs::remove(to / file);
  for (const bool models : {false, true})
    for (const std::string& file : files)
      if (is_model_file(file) == models) rename_over(from / file, to / file);
  for (const std::string& file : obsolete)
    if (!files.contains(file)) remove_file(to / file);
  for (const std::string& file : files) sync_folder_of(to / file);
}

}  // namespace

fs::path real_folder(const fs::path& path) {
  const fs::path real = fs::weakly_canonical(fs::absolute(path));
  return real.has_filename() ? real : real.parent_path();
}

StagedFolder::StagedFolder(const fs::path& destination) : destination_(real_folder(destination)) {
  parents_.create_for(destination_);
  work_.emplace(hidden_sibling(destination_));
  if (fs::exists(destination_)) {
    // Files cannot be renamed into a mount point from outside, and the parent may be read-only.
    Temporary probe(hidden_sibling(destination_ / "new"));
    probe.create_folder();
    std::error_code error;
    fs::rename(probe.path(), work_->path(), error);
    if (!error) {
      work_->remove();
    } else {
      work_.emplace(hidden_sibling(destination_ / "new"));
    }
  }
  work_->create_folder();
  fs::create_directory(path());
}

// A folder can only be exchanged whole. So one of hard links, with the new files and the user's
// others, stands in while the real one is updated. That one keeps its identity, which matters to
// whoever has it as their working folder.
bool StagedFolder::swap_in_stand_in(const fs::path& stand_in,
                                    const std::set<std::string>& obsolete) const {
  if (work_->path().parent_path() == destination_) return false;
  std::error_code error;
  fs::create_directory(stand_in, destination_, error);
  if (!error) error = link_tree(path(), stand_in, {});
  if (!error) error = link_tree(destination_, stand_in, obsolete);
  if (!error) error = exchange_names(stand_in, destination_);
  // These would stop the files halfway too. Any other means that this file system cannot do it.
  if (is_disk_fault(error)) throw_system_error(destination_, "replace it", error);
  return !error;
}

void StagedFolder::update(const std::set<std::string>& files,
                          const std::set<std::string>& obsolete) {
  const fs::path aside = work_->path() / "aside";
  const bool is_aside = swap_in_stand_in(aside, obsolete);
  if (is_aside) sync_folder_of(destination_);
  try {
    move_files(files, obsolete, path(), is_aside ? aside : destination_);
  } catch (const std::exception& error) {
    if (is_aside) return;  // The stand-in is whole, and stays.
    work_->keep();
    throw Error(error.what(), text("the package is half replaced; move the rest of it in from {}",
                                   path().string()));
  }
  // Should this fail, the stand-in stays too.
  if (is_aside) std::ignore = exchange_names(aside, destination_);
}

void StagedFolder::publish(const std::set<std::string>& obsolete) {
  if (fs::exists(destination_)) {
    const std::set<std::string> files = files_under(path());
    for (const std::string& file : files) {
      check_room(destination_, file);
      if (const std::error_code error = sync_file(path() / file))
        throw_system_error(destination_ / file, "write it", error);
    }
    const auto lock = defer_signals();
    update(files, obsolete);
    sync_folder_of(destination_);
  } else {
    const auto lock = defer_signals();
    rename_over(path(), destination_);
  }
  work_.reset();
  remove_leftovers(destination_);
  remove_leftovers(destination_ / "new");
}

}  // namespace graft
