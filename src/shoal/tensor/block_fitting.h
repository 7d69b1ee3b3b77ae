// Choosing the scales and levels of a block for some weights.
#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "shoal/tensor/dtype.h"

namespace shoal {

// Blocks are written in two steps, so that a weight's level can make up for the errors of others. These are
// for the formats without a table.

// Sets all the fields but the levels, to those that round the block's weights with the least squared error,
// each counted `importance` times. False if the weights are not finite, or too large.
bool fit_block(const BlockFormat& format, const float* weights, const float* importance, BlockFields& fields);

// A run's weights are step * level - offset.
struct RunGrid {
  RunGrid(const BlockFormat& format, const BlockFields& fields, int run);

  uint8_t level_of(float weight) const {
    const float level = (weight + offset) * inverse + 0.5F;
    return static_cast<uint8_t>(level > 0 ? std::min(level, top) : 0);
  }
  float weight_of(uint8_t level) const { return step * static_cast<float>(level) - offset; }

  float step, offset, inverse, top;
};

// Appends the values, which are whole blocks if the type has blocks, each at its nearest level. Q4_0 and Q8_0
// get llama.cpp's own scales. False if one is not finite, or too large for the type; what was appended is
// then of no use.
bool append_rounded(DType type, std::span<const float> values, std::string& bytes);

}  // namespace shoal
