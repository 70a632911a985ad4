#include "graft/dtype.h"

#include <array>

#include "base/strings.h"

namespace graft {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

constexpr std::array<Traits, 29> kTraits = {{
    {"undefined", 0},      {"float", 32},       {"uint8", 8},          {"int8", 8},
    {"uint16", 16},        {"int16", 16},       {"int32", 32},         {"int64", 64},
    {"string", 0},         {"bool", 8},         {"float16", 16},       {"double", 64},
    {"uint32", 32},        {"uint64", 64},      {"complex64", 64},     {"complex128", 128},
    {"bfloat16", 16},      {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},        {"int4", 4},           {"float4e2m1", 4},
    {"float8e8m0", 8},     {"uint2", 2},        {"int2", 2},           {"float6e2m3", 6},
    {"float6e3m2", 6},
}};

const Traits* traits(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return index < kTraits.size() ? &kTraits[index] : nullptr;
}

}  // namespace

int bit_width(DType dtype) { return traits(dtype) ? traits(dtype)->bits : 0; }

bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16 ||
         dtype == DType::float64;
}

bool is_integer(DType dtype) {
  return (dtype >= DType::uint8 && dtype <= DType::int64) || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

std::string to_string(DType dtype) {
  return traits(dtype) ? std::string(traits(dtype)->name)
                       : "dtype" + std::to_string(static_cast<int>(dtype));
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (equal_ignoring_case(name, "float32")) return DType::float32;
  if (equal_ignoring_case(name, "float64")) return DType::float64;
  for (size_t i = 1; i < kTraits.size(); ++i)
    if (equal_ignoring_case(name, kTraits[i].name)) return static_cast<DType>(i);
  return std::nullopt;
}

}  // namespace graft
