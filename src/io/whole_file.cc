#include "io/whole_file.h"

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
}

}  // namespace graft
