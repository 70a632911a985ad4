#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace graft {

/// Element types, numbered as in ONNX. Other numbers are carried through unchanged.
enum class DType : int32_t {
  undefined = 0,
  float32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16,
  float8e4m3fn,
  float8e4m3fnuz,
  float8e5m2,
  float8e5m2fnuz,
  uint4,
  int4,
  float4e2m1,
  float8e8m0,
  uint2,
  int2,
  float6e2m3,
  float6e3m2,
};

/// Bits per element; 0 for strings and unknown types.
int bit_width(DType dtype);

/// float16, bfloat16, float32 or float64.
bool is_float(DType dtype);

/// A signed or unsigned integer of 8 to 64 bits.
bool is_integer(DType dtype);

/// The name in ONNX's text syntax, such as "float" or "int64".
std::string to_string(DType dtype);

/// Reads an ONNX type name in any letter case.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace graft
