#include "package/staged_folder.h"

#include <tuple>

#include "graft/error.h"
#include "graft/text.h"
#include "io/entries.h"
#include "io/file_kind.h"
#include "package/file_switch.h"
#include "platform/attributes.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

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
  require_replaceable(folder / file);
}

// Models go first and come last, so that none is ever seen with data that is not its own.
void move_files(const std::set<std::string>& files, const std::set<std::string>& obsolete,
                const fs::path& from, const fs::path& to) {
  for (const std::string& file : files)
    if (is_model_file(file)) fs::remove(to / file);
  for (const bool models : {false, true})
    for (const std::string& file : files)
      if (is_model_file(file) == models) rename_over(from / file, to / file);
  for (const std::string& file : obsolete)
    if (!files.contains(file)) std::ignore = remove_file(to / file);
  sync_names(to, files);
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& destination, WhileWaiting while_waiting)
    : destination_(destination.empty() ? destination : real_folder(destination)),
      while_waiting_(std::move(while_waiting)) {}

void StagedFolder::lock() {
  if (lock_ || !fs::is_directory(destination_)) return;
  lock_.emplace(lock_for_folder(destination_), while_waiting_);
  for (const fs::path& work : leftovers_of(destination_ / "new")) {
    const std::deque<FileLock> locks = lock_subfolders(work);
    FileSwitch(work).settle();
  }
}

// A run that writes one component alone locks only that component's folder.
std::deque<FileLock> StagedFolder::lock_subfolders(const fs::path& work) const {
  const fs::path files = FileSwitch::new_files_in(work);
  std::set<fs::path> folders;
  if (is_real_folder(files))
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(files))
      if (is_real_folder(entry)) folders.insert(entry.path().lexically_relative(files));
  std::deque<FileLock> locks;
  for (const fs::path& folder : folders)
    locks.emplace_back(lock_for_folder(destination_ / folder), while_waiting_);
  return locks;
}

fs::path StagedFolder::path() {
  if (!work_) {
    parents_.create_for(destination_);
    lock();
    make_work_folder();
    fs::create_directory(FileSwitch::new_files_in(work_->path()));
  }
  return FileSwitch::new_files_in(work_->path());
}

// Within the destination if that exists: it may be a mount point, or have a read-only parent.
void StagedFolder::make_work_folder() {
  if (lock_) require_writable(destination_);
  work_ = std::make_unique<Temporary>(hidden_sibling(lock_ ? destination_ / "new" : destination_));
  work_->create_folder();
}

bool StagedFolder::publish_as_new_folder() {
  const fs::path files = path();
  if (lock_) return false;
  {
    const auto signals = defer_signals();
    const std::error_code error = rename_to_new(files, destination_);
    if (!error) return true;
    if (!fs::is_directory(destination_)) throw_system_error(destination_, "create it", error);
  }
  // Another program has made the folder meanwhile.
  lock();
  const std::unique_ptr<Temporary> outside = std::move(work_);
  make_work_folder();
  rename_over(files, path());
  return false;
}

std::vector<std::string> StagedFolder::update(const std::set<std::string>& files,
                                              const std::set<std::string>& obsolete) {
  std::set<std::string> names = files;
  names.insert(obsolete.begin(), obsolete.end());
  const FileSwitch change(work_->path());
  const bool can_switch = change.prepare(names);
  NewFolders folders;
  for (const std::string& file : files) folders.create_for(destination_ / file);

  const auto signals = defer_signals();
  if (!can_switch) {
    try {
      move_files(files, obsolete, path(), destination_);
      return {};
    } catch (const std::exception& error) {
      work_->keep();
      throw Error(error.what(), text("the package is half replaced; move the rest of it in from {}",
                                     path().string()));
    }
  }
  const auto settle = [&]() -> std::string {
    try {
      change.settle();
      return {};
    } catch (const std::exception& error) {
      work_->keep();
      return text(
          "{}. The package is whole, but some of its files are links into {} until the "
          "next run writes to it",
          error.what(), work_->path().string());
    }
  };
  try {
    change.turn(names);
  } catch (const std::exception& error) {
    throw Error(error.what(), settle());
  }
  const std::string warning = settle();
  return warning.empty() ? std::vector<std::string>() : std::vector{warning};
}

std::vector<std::string> StagedFolder::publish(
    const std::function<std::set<std::string>()>& last_check) {
  if (!publish_as_new_folder()) {
    const std::set<std::string> files = files_under(path());
    for (const std::string& file : files) {
      check_room(destination_, file);
      copy_access(destination_ / file, path() / file);
      if (const std::error_code error = sync_file(path() / file))
        throw_system_error(destination_ / file, "write it", error);
    }
    const std::deque<FileLock> locks = lock_subfolders(work_->path());
    if (auto warnings = update(files, last_check()); !warnings.empty()) return warnings;
    remove_leftovers(destination_ / "new");
  }
  work_.reset();
  remove_leftovers(destination_);
  return {};
}

}  // namespace graft
