// A recipe's settings in the terms of the data pipeline and the text codec.
#pragma once

#include "shoal/api/recipe.h"
#include "shoal/data/options.h"

namespace shoal {

constexpr int64_t kDefaultSeqLen = 2048;

// `max_positions` is the model's limit, or 0 if unknown; it caps the default sequence length.
// Throws InputError if the recipe names no data.
DataOptions data_options(const Recipe& recipe, int64_t max_positions);

// Reads the template file, if the recipe names one.
ChatOptions chat_options(const Recipe& recipe);

}  // namespace shoal
