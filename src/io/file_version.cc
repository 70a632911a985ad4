#include "io/file_version.h"

#include "graft/error.h"
#include "graft/format.h"
#include "platform/file_system.h"

namespace graft {

namespace fs = std::filesystem;

FileVersion::FileVersion(const fs::path& path) : id_(id_of(path)) {
  std::error_code missing;
  size_ = fs::file_size(path, missing);
  written_ = fs::last_write_time(path, missing);
}

void FileVersion::require_current(const fs::path& path) const {
  if (FileVersion(path) != *this)
    throw Error(text("{}: another program changed it during the run", path.string()),
                "nothing was written; run the command again");
}

}  // namespace graft
