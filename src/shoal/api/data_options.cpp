#include "shoal/api/data_options.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal {

DataOptions data_options(const Recipe& recipe, int64_t max_positions) {
  if (recipe.data.empty() && !recipe.data_rows) fail_input("no data given; add --data PATH");
  const int64_t default_seq_len =
      max_positions > 0 ? std::min(kDefaultSeqLen, max_positions) : kDefaultSeqLen;
  DataOptions options = {
      .split = recipe.data_split,
      .columns = recipe.columns,
      .prompt_template = recipe.prompt_template,
      .completion_template = recipe.completion_template,
      .encoding = recipe.encoding,
      .seq_len = recipe.seq_len.value_or(default_seq_len),
      .pack = parse_packing(recipe.pack),
      .from_scratch = recipe.from_scratch,
      .max_padding_fraction = recipe.max_padding_fraction,
      .shuffle = recipe.shuffle,
      .shuffle_buffer = recipe.shuffle_buffer.value_or(10'000),
      .seed = static_cast<uint64_t>(recipe.seed.value_or(0)),
      .skip_bad_rows = recipe.skip_bad_rows,
      .valid_data = recipe.valid_data,
      .valid_fraction = recipe.valid_fraction,
      .stride = recipe.stride.value_or(0),
      .valid_rows = recipe.valid_rows,
  };
  if (recipe.data_rows) {
    options.sources.push_back({.path = "the data", .rows = recipe.data_rows});
    return options;
  }
  for (size_t i = 0; i < recipe.data.size(); ++i) {
    options.sources.push_back({recipe.data[i]});
    if (i < recipe.data_weights.size()) options.sources.back().weight = recipe.data_weights[i];
  }
  return options;
}

}  // namespace shoal
