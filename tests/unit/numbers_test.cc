#include "tensor/numbers.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace graft {
namespace {

TEST(HalfFloats, KnownValues) {
  EXPECT_EQ(decode_half(DType::float16, 0x3c00), 1);
  EXPECT_EQ(decode_half(DType::float16, 0xc100), -2.5);
  EXPECT_EQ(decode_half(DType::float16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode_half(DType::float16, 0x7bff), 65504);
  EXPECT_EQ(largest_finite(DType::float16), 65504);
  EXPECT_EQ(encode_half(DType::float16, 65519.9), 0x7bff);
  EXPECT_EQ(encode_half(DType::float16, 65520), 0x7c00);
  EXPECT_EQ(encode_half(DType::float16, -1e300), 0xfc00);
  EXPECT_EQ(encode_half(DType::float16, -1e-300), 0x8000);
  EXPECT_TRUE(std::isnan(round_to(DType::float16, NAN)));
  EXPECT_TRUE(std::isnan(round_to(DType::bfloat16, NAN)));
}

TEST(HalfFloats, Bfloat16IsTheTopOfAFloat) {
  for (uint32_t bits = 0; bits <= 0x7f80; ++bits)
    ASSERT_EQ(decode_half(DType::bfloat16, static_cast<uint16_t>(bits)),
              std::bit_cast<float>(bits << 16));
}

TEST(HalfFloats, EveryGapRoundsToNearestAndTiesToEven) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (uint16_t bits = 0; bits < encode_half(dtype, largest_finite(dtype)); ++bits) {
      const double low = decode_half(dtype, bits);
      const double middle = (low + decode_half(dtype, bits + 1)) / 2;
      ASSERT_EQ(encode_half(dtype, low), bits);
      ASSERT_EQ(encode_half(dtype, -low), bits | 0x8000);
      ASSERT_EQ(encode_half(dtype, std::nextafter(middle, 0)), bits);
      ASSERT_EQ(encode_half(dtype, middle), bits + bits % 2);
      ASSERT_EQ(encode_half(dtype, std::nextafter(middle, HUGE_VAL)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace graft
