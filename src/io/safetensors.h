#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "graft/tensor.h"

namespace graft {

struct SafetensorsEntry {
  DType dtype;
  Ints shape;
  /// Counted from the end of the header.
  uint64_t offset;
};

/// Reads the JSON that comes before `data_bytes` bytes of tensors. Each entry lies within those,
/// and no two overlap. Throws `Error`.
std::map<std::string, SafetensorsEntry> parse_safetensors_header(std::string_view header,
                                                                 uint64_t data_bytes);

/// The tensors of a file, as ranges of it. `keep_open` is as for `File`. Throws `Error`.
std::map<std::string, Tensor> read_safetensors(const std::filesystem::path& path, bool keep_open);

}  // namespace graft
