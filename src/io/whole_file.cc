#include "io/whole_file.h"

#include <algorithm>

#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

void replace_file(const fs::path& path, const Extents& contents, bool durable) {
  NewFolders folders;
  folders.create_for(path);
  StagedFile file(path, hidden_sibling(path));
  fill(file, contents, durable);
  file.publish();
}

}  // namespace

void fill(const StagedFile& file, const Extents& contents, bool durable, const CountBytes& count) {
  write_extents(contents, file.contents(), count);
  if (durable) file.contents().sync();
}

bool have_same_bytes(const fs::path& a, const fs::path& b) {
  const File first(a), second(b);
  if (first.size() != second.size()) return false;
  constexpr uint64_t kStep = 1 << 20;
  std::string ours, theirs;
  for (uint64_t offset = 0; offset < first.size() && ours == theirs; offset += kStep) {
    ours.resize(std::min(kStep, first.size() - offset));
    theirs.resize(ours.size());
    first.read(offset, ours);
    second.read(offset, theirs);
  }
  return ours == theirs;
}

void write_file(const fs::path& path, std::string_view bytes) {
  Extents contents;
  contents.append(std::string(bytes));
  replace_file(path, contents, is_taken(path));
  remove_leftovers(path);
}

void copy_file(const fs::path& from, const fs::path& to, bool durable) {
  const auto source = std::make_shared<const File>(from);
  Extents contents;
  contents.append(std::make_shared<FileRange>(source, 0), source->size());
  replace_file(to, contents, durable);

  // A new file shows the umask. Whoever may read it may also be allowed to run it.
  const auto fresh = static_cast<unsigned>(fs::status(to).permissions());
  const auto allowed = static_cast<fs::perms>(fresh | (fresh & 0444U) >> 2U);
  std::error_code unsupported;
  fs::permissions(to, (fs::status(from).permissions() | fs::perms::owner_write) & allowed,
                  unsupported);
}

}  // namespace graft
