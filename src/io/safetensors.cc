#include "io/safetensors.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <vector>

#include "base/json.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/other_formats.h"
#include "tensor/storage.h"

namespace graft {
namespace {

// The format's own limit.
constexpr uint64_t kLargestHeader = 100'000'000;
constexpr const char* kCutShortHint = "the file looks cut short; fetch it again";

constexpr std::array<std::pair<std::string_view, DType>, 20> kSafetensorsTypes = {{
    {"BOOL", DType::boolean},
    {"U8", DType::uint8},
    {"I8", DType::int8},
    {"U16", DType::uint16},
    {"I16", DType::int16},
    {"U32", DType::uint32},
    {"I32", DType::int32},
    {"U64", DType::uint64},
    {"I64", DType::int64},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"C64", DType::complex64},
    {"F8_E4M3", DType::float8e4m3fn},
    {"F8_E4M3FNUZ", DType::float8e4m3fnuz},
    {"F8_E5M2", DType::float8e5m2},
    {"F8_E5M2FNUZ", DType::float8e5m2fnuz},
    {"F8_E8M0", DType::float8e8m0},
    {"F4", DType::float4e2m1},
}};

DType stored_type_of(const Json& entry) {
  const auto found = entry.find("dtype");
  if (found == entry.end() || !found->is_string()) throw Error("has no dtype");
  for (const auto& [name, dtype] : kSafetensorsTypes)
    if (found->get<std::string>() == name) return dtype;
  throw Error(
      text("has the dtype {}, which graft does not know", quote(found->get<std::string>())));
}

Ints counts_in(const Json& entry, const char* key) {
  const auto found = entry.find(key);
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  if (found == entry.end() || !found->is_array() || !std::ranges::all_of(*found, is_count))
    throw Error(text("needs a list of counts as its {}", key));
  return found->get<Ints>();
}

// Sizes beside a zero are bounded too, so that no product of some of them overflows.
uint64_t stored_bytes_of(DType dtype, const Ints& shape) {
  int64_t bits = bit_width(dtype);
  for (const int64_t size : shape)
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size, 1), &bits))
      throw Error(text("has the shape {}, which no file can hold", shape));
  if (std::ranges::count(shape, 0) > 0) return 0;
  if (bits % 8 != 0) throw Error("does not fill whole bytes");
  return static_cast<uint64_t>(bits / 8);
}

SafetensorsEntry checked_entry(const Json& entry, uint64_t data_bytes) {
  const DType dtype = stored_type_of(entry);
  const Ints shape = counts_in(entry, "shape"), range = counts_in(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1])
    throw Error(text("has the data_offsets {}, which are not a range", range));
  const auto start = static_cast<uint64_t>(range[0]), end = static_cast<uint64_t>(range[1]);
  if (const uint64_t needed = stored_bytes_of(dtype, shape); needed != end - start)
    throw Error(text("is {}{} and needs {} bytes, but has {}", dtype, shape, needed, end - start));
  if (end > data_bytes)
    throw Error(text("ends {} bytes after the file does", end - data_bytes), kCutShortHint);
  return {dtype, shape, start};
}

void refuse_overlaps(const std::map<std::string, SafetensorsEntry>& entries) {
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> ranges;
  for (const auto& [name, entry] : entries)
    if (const uint64_t size = stored_bytes_of(entry.dtype, entry.shape); size > 0)
      ranges.emplace_back(entry.offset, entry.offset + size, name);
  std::ranges::sort(ranges);
  for (size_t i = 1; i < ranges.size(); ++i)
    if (std::get<0>(ranges[i]) < std::get<1>(ranges[i - 1]))
      throw Error(text("the tensors {} and {} overlap", quote(std::get<2>(ranges[i - 1])),
                       quote(std::get<2>(ranges[i]))));
}

std::string header_of(const File& file) {
  if (is_lfs_pointer(file)) throw Error("it is a Git LFS pointer", kFetchLfsHint);
  uint64_t length = 0;
  if (file.size() < sizeof length) throw Error("it is too short to have a header", kCutShortHint);
  file.read(0, {reinterpret_cast<char*>(&length), sizeof length});
  if (length > kLargestHeader) throw Error("it is not a safetensors file");
  if (length > file.size() - sizeof length) throw Error("it ends in its header", kCutShortHint);
  std::string header(length, '\0');
  file.read(sizeof length, header);
  return header;
}

}  // namespace

std::map<std::string, SafetensorsEntry> parse_safetensors_header(std::string_view header,
                                                                 uint64_t data_bytes) {
  Json parsed;
  try {
    parsed = parse_json(header);
  } catch (const Error& error) {
    throw Error(text("its header cannot be read: {}", error.what()));
  }
  if (!parsed.is_object()) throw Error("its header is not a JSON object");
  std::map<std::string, SafetensorsEntry> entries;
  for (const auto& member : parsed.items()) {
    if (member.key() == "__metadata__") continue;
    try {
      entries.emplace(member.key(), checked_entry(member.value(), data_bytes));
    } catch (const Error& error) {
      throw Error(text("the tensor {} {}", quote(member.key()), error.what()), error.hint());
    }
  }
  refuse_overlaps(entries);
  return entries;
}

std::map<std::string, Tensor> read_safetensors(const std::filesystem::path& path, bool keep_open) {
  const auto file = std::make_shared<const File>(path, keep_open);
  try {
    const std::string header = header_of(*file);
    const uint64_t start = sizeof(uint64_t) + header.size();
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, entry] : parse_safetensors_header(header, file->size() - start))
      tensors.try_emplace(name, entry.dtype, entry.shape,
                          std::make_shared<FileRange>(file, start + entry.offset));
    return tensors;
  } catch (const Error& error) {
    throw Error(text("{}: {}", path.string(), error.what()), error.hint());
  }
}

}  // namespace graft
