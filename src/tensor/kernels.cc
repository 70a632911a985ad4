// Arithmetic and packing. Casts are in cast_kernel.cc.
#include "tensor/kernels.h"

#include "tensor/batches.h"

namespace graft {
namespace {

using recipes::Binary;

// Four codes of 2 bits make a byte.
constexpr size_t kPackingStep = 4 * VectorKernels::kStep;

// Signed integers wrap to the same bits as unsigned ones.
template <class Unsigned>
void apply_wrapping(Binary operation, const void* a, const void* b, void* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t x = static_cast<const Unsigned*>(a)[i], y = static_cast<const Unsigned*>(b)[i];
    const uint64_t sum = operation == Binary::add ? x + y : x - y;
    static_cast<Unsigned*>(out)[i] =
        static_cast<Unsigned>(operation == Binary::multiply ? x * y : sum);
  }
}

auto wrapping_loop(int bits) {
  if (bits == 8) return apply_wrapping<uint8_t>;
  if (bits == 16) return apply_wrapping<uint16_t>;
  return bits == 32 ? apply_wrapping<uint32_t> : apply_wrapping<uint64_t>;
}

}  // namespace

// The 16-bit types are computed in float32. It has more than twice their digits, so rounding its
// result again gives what rounding the exact one would.
void Kernels::apply(Binary operation, DType dtype, const void* a, const void* b, void* out,
                    size_t count) const {
  const int bits = bit_width(dtype);
  if (is_integer(dtype)) return wrapping_loop(bits)(operation, a, b, out, count);
  const auto loop = [&](const auto& in, void* to, size_t size) {
    if (dtype == DType::float64) {
      loops_.binary64(operation, static_cast<const double*>(in[0]),
                      static_cast<const double*>(in[1]), static_cast<double*>(to), size);
    } else if (dtype == DType::float32) {
      loops_.binary32(operation, static_cast<const float*>(in[0]), static_cast<const float*>(in[1]),
                      static_cast<float*>(to), size);
    } else {
      Batch x, y;
      cast(dtype, in[0], DType::float32, &x, size);
      cast(dtype, in[1], DType::float32, &y, size);
      loops_.binary32(operation, x.as<float>(), y.as<float>(), x.as<float>(), size);
      cast(DType::float32, &x, dtype, to, size);
    }
  };
  in_batches<2>({{{a, bits}, {b, bits}}}, out, bits, count, VectorKernels::kStep, loop);
}

void Kernels::apply(recipes::Unary operation, DType dtype, const void* in, void* out,
                    size_t count) const {
  const auto loop = [&](const auto& from, void* to, size_t size) {
    if (dtype == DType::float64) {
      loops_.unary64(operation, static_cast<const double*>(from[0]), static_cast<double*>(to),
                     size);
    } else {
      Batch x;
      cast(dtype, from[0], DType::float32, &x, size);
      loops_.unary32(operation, x.as<float>(), x.as<float>(), size);
      cast(DType::float32, &x, dtype, to, size);
    }
  };
  const int bits = bit_width(dtype);
  in_batches<1>({{{in, bits}}}, out, bits, count, VectorKernels::kStep, loop);
}

// Bytes have no alignment, so pairs of them are copied to where they have.
void Kernels::pack(int bits, const uint8_t* codes, uint8_t* packed, size_t count) const {
  const auto loop = [&](const auto& in, void* to, size_t size) {
    Batch pairs, joined;
    std::memcpy(&pairs, in[0], size);
    if (bits == 2) loops_.join_pairs(2, pairs.as<uint16_t>(), joined.as<uint8_t>(), size /= 2);
    loops_.join_pairs(4, (bits == 2 ? joined : pairs).as<uint16_t>(), static_cast<uint8_t*>(to),
                      size / 2);
  };
  in_batches<1>({{{codes, 8}}}, packed, bits, count, kPackingStep, loop);
}

void Kernels::unpack(int bits, const uint8_t* packed, uint8_t* codes, size_t count) const {
  const auto loop = [&](const auto& in, void* to, size_t size) {
    Batch nibbles, quarters;
    loops_.split_pairs(4, static_cast<const uint8_t*>(in[0]), nibbles.as<uint16_t>(),
                       size / (bits == 2 ? 4 : 2));
    if (bits == 2) loops_.split_pairs(2, nibbles.as<uint8_t>(), quarters.as<uint16_t>(), size / 2);
    std::memcpy(to, bits == 2 ? &quarters : &nibbles, size);
  };
  in_batches<1>({{{packed, bits}}}, codes, 8, count, kPackingStep, loop);
}

}  // namespace graft
