#pragma once

#include <filesystem>
#include <string_view>

#include "platform/staged_file.h"
#include "tensor/extents.h"

namespace graft {

/// With `durable`, waits until the contents are on the disk.
void fill(const StagedFile& file, const Extents& contents, bool durable,
          const CountBytes& count = {});

bool have_same_bytes(const std::filesystem::path& a, const std::filesystem::path& b);

/// These replace or create a file, all or nothing.
void write_file(const std::filesystem::path& path, std::string_view bytes);
/// The copy is as private and as executable as the original, within the umask.
void copy_file(const std::filesystem::path& from, const std::filesystem::path& to, bool durable);

}  // namespace graft
