// Looking at text and data as a model sees them. Neither call loads or downloads weights.
#pragma once

#include <optional>

#include "shoal/base/reporter.h"
#include "shoal/data/dataset.h"
#include "shoal/recipe/recipe.h"
#include "shoal/text/tokenizer.h"

namespace shoal {

// The model may be a folder that holds only a tokenizer.
Tokenizer load_tokenizer(const Recipe& recipe, Reporter& reporter);

struct DataInspection {
  DataPreview preview;
  std::optional<Tokenizer> tokenizer;  // a model without one can still read `input_ids` rows
};

// Counts what training would see, and keeps the first `rows` examples in file order.
DataInspection inspect_data(Recipe recipe, int64_t rows, Reporter& reporter);

}  // namespace shoal
