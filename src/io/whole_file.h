#pragma once

#include <filesystem>
#include <string_view>

#include "platform/staged_file.h"
#include "tensor/extents.h"

namespace graft {

/// With `durable`, waits until the contents are on the disk.
void fill(const StagedFile& file, const Extents& contents, bool durable,
          const CountBytes& count = {});

/// These replace or create a file, all or nothing.
void write_file(const std::filesystem::path& path, std::string_view bytes);
void copy_file(const std::filesystem::path& from, const std::filesystem::path& to, bool durable);

}  // namespace graft
