#include "platform/file.h"

#include "graft/format.h"
#include "platform/file_system.h"

namespace graft {

std::string File::identity() const { return text("{}:{}", id_.volume, id_.index); }

bool File::is_at(const std::filesystem::path& other_path) const { return id_of(other_path) == id_; }

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  read(0, bytes);
  return bytes;
}

}  // namespace graft
