// GGUF's formats of quantised weights, in the terms that they all share. A row is a run of blocks, and
//   weight = scale * (run's scale - scale_zero) * (level - zero) - minimum * run's minimum.
// Where a block is one run, it has no scales of runs, and its minimum is added. A table, if there is one,
// replaces each level first.
//
// Another format is a DType, a row of kBlockFormats and a layout in block_format.cpp.
#pragma once

#include <cstdint>

namespace shoal {

constexpr int64_t kMostBlockSize = 256;
constexpr int64_t kLevelGroup = 32;  // levels that are packed together

struct BlockFormat {
  const char* name;
  int gguf_type;  // negated for the halves of that type's blocks, which no file has
  int size;       // weights
  int bytes;
  int bits;  // of a level
  int run;   // weights that share a scale
  int zero;
  bool has_minimum = false;
  int scale_zero = 0;
  bool has_table = false;
  uint8_t table[16] = {};     // NOLINT(modernize-avoid-c-arrays): the kernels use no standard library
  bool has_exponent = false;  // its scale is the byte e of 2^(e - 128), not an f16
};

// In the order of DType, from q4_0 on.
constexpr BlockFormat kBlockFormats[] = {  // NOLINT(modernize-avoid-c-arrays)
    {"q4_0", 2, 32, 18, 4, 32, 8},
    {"q4_1", 3, 32, 20, 4, 32, 0, true},
    {"q5_0", 6, 32, 22, 5, 32, 16},
    {"q5_1", 7, 32, 24, 5, 32, 0, true},
    {"q8_0", 8, 32, 34, 8, 32, 128},
    {"q2_k", 10, 256, 84, 2, 16, 0, true},
    {"q3_k", 11, 256, 110, 3, 16, 4, false, 32},
    {"q4_k", 12, 256, 144, 4, 32, 0, true},
    {"q5_k", 13, 256, 176, 5, 32, 0, true},
    {"q6_k", 14, 256, 210, 6, 16, 32, false, 128},
    {"iq4_nl",
     20,
     32,
     18,
     4,
     32,
     128,
     false,
     0,
     true,
     {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}},
    {"iq4_xs",
     23,
     256,
     136,
     4,
     32,
     128,
     false,
     32,
     true,
     {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}},
    {"mxfp4",
     39,
     32,
     17,
     4,
     32,
     12,
     false,
     0,
     true,
     {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0},
     true},
    {"half q4_k", -12, 128, 76, 4, 32, 0, true},
    {"half q5_k", -13, 128, 92, 5, 32, 0, true},
    {"half q6_k", -14, 128, 106, 6, 16, 32, false, 128}};

// The scales that a block has for its runs, and as many minimums if it has any.
[[gnu::always_inline]] constexpr int64_t run_scales(const BlockFormat& format) {
  return format.size > format.run ? format.size / format.run : 0;
}

// Of all but the levels, with a byte for each scale or minimum of a run.
[[gnu::always_inline]] constexpr int64_t header_bytes(const BlockFormat& format) {
  return ((format.has_exponent ? 1 : 2) + run_scales(format)) * (format.has_minimum ? 2 : 1);
}

// Backends hold a level's low bits in one plane, and any others in a second.
[[gnu::always_inline]] constexpr int low_bits(const BlockFormat& format) {
  return format.bits == 8 ? 8 : format.bits >= 4 ? 4 : 2;
}

// The fields of one block, each in a byte of its own.
struct BlockFields {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  uint8_t scale[2], minimum[2];
  uint8_t scales[16], minimums[16];
  uint8_t levels[kMostBlockSize];
  // NOLINTEND(modernize-avoid-c-arrays)
};

void read_block(const BlockFormat& format, const char* bytes, BlockFields& fields);
void write_block(const BlockFormat& format, const BlockFields& fields, char* bytes);
void block_weights(const BlockFormat& format, const BlockFields& fields, float* weights);

// A group of levels as `format.bits` words, `stride` apart: the low plane, then the high one. A word's bytes
// are four consecutive levels; where those have w < 8 bits, the next four lie w bits higher.
void pack_levels(const BlockFormat& format, const uint8_t* levels, uint32_t* words, int64_t stride);

}  // namespace shoal
