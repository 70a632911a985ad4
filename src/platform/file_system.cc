#include "platform/file_system.h"

#include "graft/error.h"
#include "graft/format.h"

namespace graft {

void throw_system_error(const std::filesystem::path& path, std::string_view action,
                        std::error_code cause) {
  throw Error(text("{}: cannot {}: {}", path.string(), action, cause.message()));
}

bool is_taken(const std::filesystem::path& path) { return id_of(path).has_value(); }

}  // namespace graft
