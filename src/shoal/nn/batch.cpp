#include "shoal/nn/batch.h"

#include <algorithm>
#include <bit>

namespace shoal {
namespace {

// 64, 128, ... 1024, then also the sizes half way between.
int64_t bucket_for(int64_t tokens) {
  const auto power =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(tokens, 64))));
  return power > 1024 && tokens <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace

std::vector<int64_t> batch_rows(const Backend& backend, std::span<const Example> examples,
                                int64_t padded_tokens) {
  const std::optional<Backend::Compilation> compilation = backend.compilation();
  std::vector<int64_t> filled(compilation ? compilation->shards : 1);
  std::vector<int64_t> rows;
  std::vector<int64_t> shards;
  for (const Example& example : examples) {
    const auto emptiest = std::ranges::min_element(filled);
    shards.push_back(emptiest - filled.begin());
    rows.push_back(*emptiest);
    *emptiest += std::ssize(example.inputs);
  }
  int64_t shard_size = std::max(std::ranges::max(filled), padded_tokens / std::ssize(filled));
  if (compilation)
    shard_size = piece_of(bucket_for(shard_size), compilation->multiple, 0).count * compilation->multiple;
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += shards[i] * shard_size;
  rows.push_back(shard_size * std::ssize(filled));
  return rows;
}

TokenBatch upload_examples(Backend& backend, std::span<const Example> examples, int64_t padded_tokens,
                           std::optional<Range> own) {
  const std::vector<int64_t> rows = batch_rows(backend, examples, padded_tokens);
  const size_t size = rows.back();
  std::vector<int32_t> tokens(size);
  std::vector<int32_t> positions(size);
  std::vector<int32_t> segments(size);
  std::vector<int32_t> example_ids(size);
  std::vector<int32_t> targets(size, kNoTarget);
  int32_t segment = 0;
  int32_t example_id = 0;
  for (const Example& example : examples) {
    size_t row = rows[example_id++];
    for (size_t i = 0; i < example.inputs.size(); ++i, ++row) {
      if (i == 0 || example.positions[i] == 0) ++segment;
      tokens[row] = example.inputs[i];
      positions[row] = example.positions[i];
      segments[row] = segment;
      example_ids[row] = example_id;
      targets[row] = example.targets[i];
    }
  }
  std::vector<TokenPlace> places(size);
  for (size_t row = size; row-- > 0;) {
    const bool is_last = row + 1 == size || segments[row + 1] != segments[row];
    places[row] = {positions[row],
                   is_last ? positions[row] + (targets[row] == kNoTarget ? 1 : 2) : places[row + 1].length};
  }
  if (own) places = std::vector(places.begin() + own->first, places.begin() + own->end());
  const auto upload_own = [&](const std::vector<int32_t>& all) {
    return backend.upload_ints(own ? std::vector(all.begin() + own->first, all.begin() + own->end()) : all);
  };
  return {.tokens = upload_own(tokens),
          .positions = upload_own(positions),
          .segments = backend.upload_ints(segments),
          .examples = backend.upload_ints(example_ids),
          .targets = upload_own(targets),
          .places = std::move(places)};
}

int64_t count_tokens(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) count += std::ssize(example.inputs);
  return count;
}

int64_t count_targets(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) {
    count +=
        std::ssize(example.targets) - std::count(example.targets.begin(), example.targets.end(), kNoTarget);
  }
  return count;
}

}  // namespace shoal
