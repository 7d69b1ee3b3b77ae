#include "shoal/tensor/dtype.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

#include "support/errors.h"
#include "support/host_tensors.h"

namespace shoal::test {
namespace {

struct HalfFormat {
  DType dtype;
  int mantissa_bits;
  int bias;

  uint16_t infinity() const { return 0x7fff >> mantissa_bits << mantissa_bits; }

  // IEEE 754's definition. For the pattern of infinity it gives the power of two that would come next.
  double magnitude(uint16_t bits) const {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits & ((1 << mantissa_bits) - 1);
    if (exponent == 0) return std::ldexp(mantissa, 1 - bias - mantissa_bits);
    return std::ldexp(mantissa + (1 << mantissa_bits), exponent - bias - mantissa_bits);
  }

  float widen(uint16_t bits) const {
    float value = 0;
    convert_elements(&bits, dtype, &value, DType::f32, 1);
    return value;
  }

  uint16_t narrow(float value) const {
    uint16_t bits = 0;
    convert_elements(&value, DType::f32, &bits, dtype, 1);
    return bits;
  }
};

constexpr std::array kHalfFormats = {HalfFormat{DType::f16, 10, 15}, HalfFormat{DType::bf16, 7, 127}};
constexpr uint16_t kSignBit = 0x8000;

TEST(DType, EveryFinitePatternWidensExactlyAndNarrowsBack) {
  for (const HalfFormat& format : kHalfFormats) {
    for (uint16_t bits = 0; bits < format.infinity(); ++bits) {
      const float value = format.widen(bits);
      ASSERT_EQ(value, format.magnitude(bits));
      ASSERT_EQ(std::bit_cast<uint32_t>(format.widen(bits | kSignBit)), std::bit_cast<uint32_t>(-value));
      ASSERT_EQ(format.narrow(value), bits);
      ASSERT_EQ(format.narrow(-value), bits | kSignBit);
    }
  }
}

TEST(DType, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (const HalfFormat& format : kHalfFormats) {
    for (uint16_t bits = 0; bits < format.infinity(); ++bits) {
      const auto midpoint = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      ASSERT_EQ(format.narrow(midpoint), bits + bits % 2);
      ASSERT_EQ(format.narrow(std::nextafter(midpoint, 0.0F)), bits);
      ASSERT_EQ(format.narrow(std::nextafter(midpoint, INFINITY)), bits + 1);
    }
  }
}

TEST(DType, InfinitiesAndEveryNaNSurvive) {
  for (const HalfFormat& format : kHalfFormats) {
    EXPECT_EQ(format.widen(format.infinity()), INFINITY);
    EXPECT_EQ(format.widen(format.infinity() | kSignBit), -INFINITY);
    EXPECT_EQ(format.narrow(-INFINITY), format.infinity() | kSignBit);
    for (uint16_t bits = format.infinity() + 1; bits < kSignBit; ++bits) {
      ASSERT_TRUE(std::isnan(format.widen(bits)) && std::isnan(format.widen(bits | kSignBit))) << bits;
    }
    for (const uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
      EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan))))) << nan;
    }
  }
}

TEST(DType, ConvertsBetweenHalvesAtAnyAlignment) {
  const std::string from = " " + std::string(counting_tensor({5}, -2, DType::f16).bytes);
  std::string to(from.size(), ' ');
  convert_elements(&from[1], DType::f16, &to[1], DType::bf16, 5);
  EXPECT_EQ(to.substr(1), counting_tensor({5}, -2, DType::bf16).bytes);
}

TEST(DType, IntegersAreCopiedButNeverConverted) {
  const int32_t from = -7;
  int32_t to = 0;
  convert_elements(&from, DType::i32, &to, DType::i32, 1);
  EXPECT_EQ(to, -7);
  EXPECT_ERROR(convert_elements(&from, DType::i32, &to, DType::f32, 1), "cannot convert i32 to f32");
}

}  // namespace
}  // namespace shoal::test
