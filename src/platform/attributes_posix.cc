#include <fcntl.h>
#include <sys/xattr.h>

#include <algorithm>
#include <tuple>

#include "platform/attributes.h"
#include "platform/posix.h"

namespace graft {
namespace {

constexpr const char* kNoteAttribute = "user.graft";

std::string extended_attribute(const std::filesystem::path& path, const char* name) {
  std::string value(size_t{4} << 10, '\0');
#ifdef __APPLE__
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size(), 0, 0);
#else
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
#endif
  value.resize(static_cast<size_t>(std::max<ssize_t>(size, 0)));
  return value;
}

}  // namespace

void copy_access(const std::filesystem::path& model, const Handle& file) {
  struct stat status{};
  if (::stat(model.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  // Apart, because any member of a group may give a file to it, but only root to another user.
  std::ignore = ::fchown(file.descriptor(), static_cast<uid_t>(-1), status.st_gid);
  ::fchmod(file.descriptor(), status.st_mode & 0777);
#ifdef __linux__
  constexpr const char* kAccessList = "system.posix_acl_access";
  if (const std::string list = extended_attribute(model, kAccessList); list.empty()) {
    ::fremovexattr(file.descriptor(), kAccessList);
  } else {
    ::fsetxattr(file.descriptor(), kAccessList, list.data(), list.size(), 0);
  }
#endif
  std::ignore = ::fchown(file.descriptor(), status.st_uid, static_cast<gid_t>(-1));
}

void copy_access(const std::filesystem::path& model, const std::filesystem::path& file) {
  copy_access(model, Handle(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW)));
}

std::string note_on(const std::filesystem::path& path) {
  return extended_attribute(path, kNoteAttribute);
}

void set_note(const std::filesystem::path& path, const std::string& note) {
#ifdef __APPLE__
  ::setxattr(path.c_str(), kNoteAttribute, note.data(), note.size(), 0, 0);
#else
  ::setxattr(path.c_str(), kNoteAttribute, note.data(), note.size(), 0);
#endif
}

}  // namespace graft
