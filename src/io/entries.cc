#include "io/entries.h"

#include <algorithm>

#include "base/strings.h"
#include "platform/file_system.h"

namespace graft {

namespace fs = std::filesystem;

Entry entry_at(const fs::path& path) {
  const std::optional<FileId> folder = id_of(fs::absolute(path).parent_path());
  const std::optional<FileId> file = id_of_entry(path);
  if (folder && file) return {*folder, *file, lowercase(path.filename().string())};
  // A path such as new/../file leads to something once its folders have been made.
  const fs::path place = real_place(path);
  if (place != path && id_of_entry(place)) return entry_at(place);
  return {{}, {}, place.string()};
}

std::set<Entry> entries_behind(const fs::path& path) {
  std::set<Entry> entries;
  std::error_code error;
  fs::path at = path;
  while (!error && entries.insert(entry_at(at)).second)
    at = at.parent_path() / fs::read_symlink(at, error);
  return entries;
}

fs::path real_folder(const fs::path& path) {
  fs::path real = fs::absolute(path);
  // Twice, as dots after a missing folder can lead back to links.
  for (int pass = 0; pass < 2; ++pass) {
    std::error_code error;
    const fs::path resolved = fs::weakly_canonical(real, error);
    real = error ? real.lexically_normal() : resolved;
  }
  return real.has_filename() ? real : real.parent_path();
}

fs::path real_place(const fs::path& path) {
  return real_folder(fs::absolute(path).parent_path()) / path.filename();
}

bool is_within(const fs::path& folder, const fs::path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace graft
