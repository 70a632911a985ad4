#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "platform/file.h"

// What `std::filesystem` cannot do with names and folders, or cannot say clearly when it fails.
namespace graft {

/// Throws an `Error`: "<path>: cannot <action>: <cause>".
[[noreturn]] void throw_system_error(const std::filesystem::path& path, std::string_view action,
                                     std::error_code cause);

/// Whether the path leads to something. Unlike `std::filesystem::exists`, it never throws.
bool is_taken(const std::filesystem::path& path);

/// Nothing if the path leads nowhere.
std::optional<FileId> id_of(const std::filesystem::path& path);
/// The same, except that a symbolic link at the end of the path stands for itself.
std::optional<FileId> id_of_entry(const std::filesystem::path& path);

/// Throws unless this process may add names to the folder.
void require_writable(const std::filesystem::path& folder);
/// Throws if the path is another user's file in a folder such as /tmp, where only its owner may
/// replace it.
void require_replaceable(const std::filesystem::path& path);

/// Renames in one step, over whatever file is at `to`.
void rename_over(const std::filesystem::path& from, const std::filesystem::path& to);
/// Renames in one step, unless `to` is taken.
std::error_code rename_to_new(const std::filesystem::path& from, const std::filesystem::path& to);
/// Gives a file, or a symbolic link itself, a further name. Not every file system can.
std::error_code add_name(const std::filesystem::path& existing, const std::filesystem::path& name);
/// Removes a name, unless it is a folder's.
std::error_code remove_file(const std::filesystem::path& path);
std::error_code remove_folder_if_empty(const std::filesystem::path& path);

/// Throws if the name is taken.
void create_new_folder(const std::filesystem::path& path);
/// A new folder among the system's temporary files, which only this user can open.
std::filesystem::path create_temporary_folder(const std::string& prefix);

/// Waits until the file's contents are on the disk.
std::error_code sync_file(const std::filesystem::path& path);
/// Waits until the names in the folder of `path` are on the disk, where the file system can.
void sync_folder_of(const std::filesystem::path& path);

/// Whether the fault is that the disk is full or broken, and not that it lacks an ability.
bool is_disk_fault(std::error_code error);

/// Tells other processes that a file or folder is in use, until the result is dropped or this
/// process ends, however it ends. Null if another has it, or has removed it.
[[nodiscard]] std::shared_ptr<const Handle> claim(const std::filesystem::path& path);
bool is_claimed(const std::filesystem::path& path);

}  // namespace graft
