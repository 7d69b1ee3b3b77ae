#include "shoal/nn/batch.h"

#include <algorithm>
#include <bit>

namespace shoal {
namespace {

// Beyond the job's own sizes: 64, 128, ... 1024, then also the sizes half way between.
int64_t bucket_for(int64_t tokens, const std::vector<int64_t>& sizes) {
  if (const auto size = std::ranges::lower_bound(sizes, tokens); size != sizes.end()) return *size;
  const auto power =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(tokens, 64))));
  return power > 1024 && tokens <= power / 4 * 3 ? power / 4 * 3 : power;
}

struct Rows {
  std::vector<int64_t> of_tokens;
  int64_t count = 0;
};

Rows rows_in_shards(const Backend::Compilation& compilation, std::span<const Example> examples,
                    int64_t padded_tokens) {
  std::vector<int64_t> filled(compilation.shards);
  std::vector<int64_t> rows;
  std::vector<int64_t> shards;
  for (const Example& example : examples) {
    const auto emptiest = std::ranges::min_element(filled);
    for (size_t i = 0; i < example.inputs.size(); ++i) rows.push_back((*emptiest)++);
    shards.resize(rows.size(), emptiest - filled.begin());
  }
  const int64_t least = std::max(std::ranges::max(filled), padded_tokens / compilation.shards);
  const int64_t shard_size =
      piece_of(bucket_for(least, compilation.sizes), compilation.multiple, 0).count * compilation.multiple;
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += shards[i] * shard_size;
  return {std::move(rows), shard_size * compilation.shards};
}

Rows rows_of(const Backend& backend, std::span<const Example> examples, int64_t padded_tokens,
             const PrefixSharing& sharing, int64_t parts) {
  if (const std::optional<Backend::Compilation> compilation = backend.compilation())
    return rows_in_shards(*compilation, examples, padded_tokens);
  PrefixTree tree(sharing);
  tree.add(examples);
  return {tree.rows(), piece_of(std::max({tree.size(), padded_tokens, int64_t{1}}), parts, 0).count * parts};
}

// Counted from the start of `own`.
std::vector<Range> filled_runs(const Rows& rows, Range own) {
  std::vector<bool> is_listed(own.count);
  std::vector<Range> runs;
  for (int64_t row : rows.of_tokens) {
    row -= own.first;
    if (row < 0 || row >= own.count || is_listed[row]) continue;
    is_listed[row] = true;
    if (runs.empty() || runs.back().end() != row) runs.push_back({row, 0});
    ++runs.back().count;
  }
  return runs;
}

// A TokenBatch before it is uploaded. A row that examples share is described by the first.
struct HostBatch {
  HostBatch(std::span<const Example> examples, const Rows& rows)
      : tokens(rows.count),
        positions(rows.count),
        segments(rows.count),
        example_ids(rows.count),
        targets(rows.count, kNoTarget),
        forks(rows.count, -1),
        places(rows.count) {
    int32_t segment = 0;
    int32_t example_id = 0;
    const int64_t* row_of = rows.of_tokens.data();
    for (const Example& example : examples) {
      ++example_id;
      int32_t length = 0;
      for (int64_t i = std::ssize(example.inputs) - 1; i >= 0; --i) {
        if (i + 1 == std::ssize(example.inputs) || example.positions[i + 1] == 0)
          length = sequence_length(example, i);
        if (places[row_of[i]].length == 0) places[row_of[i]] = {example.positions[i], length};
      }
      for (int64_t i = 0; i < std::ssize(example.inputs); ++i) {
        const int64_t row = row_of[i];
        const bool starts = i == 0 || example.positions[i] == 0;
        if (starts) ++segment;
        members.insert(members.end(), {example_id, static_cast<int32_t>(row)});
        if (segments[row] != 0) continue;
        tokens[row] = example.inputs[i];
        positions[row] = example.positions[i];
        segments[row] = segment;
        example_ids[row] = example_id;
        targets[row] = example.targets[i];
        if (!starts && segments[row_of[i - 1]] != segment) forks[row] = static_cast<int32_t>(row_of[i - 1]);
      }
      row_of += example.inputs.size();
    }
  }

  std::vector<int32_t> tokens, positions, segments, example_ids, targets, forks, members;
  std::vector<TokenPlace> places;
};

}  // namespace

ReadRows upload_read_rows(Backend& backend, const std::vector<bool>& is_read) {
  constexpr size_t kLeastSkippedRows = 16;
  std::vector<int32_t> rows;
  std::vector<int32_t> places(is_read.size(), -1);
  for (int32_t row = 0; row < std::ssize(is_read); ++row) {
    if (!is_read[row]) continue;
    places[row] = static_cast<int32_t>(rows.size());
    rows.push_back(row);
  }
  // Other ranks may wait for this one's part in the layer.
  if (rows.empty()) rows.push_back(0);
  if (backend.compilation() || rows.size() + std::max(kLeastSkippedRows, is_read.size() / 4) > is_read.size())
    return {};
  return {backend.upload_ints(rows), backend.upload_ints(places)};
}

TokenBatch upload_examples(Backend& backend, std::span<const Example> examples, int64_t padded_tokens,
                           const PrefixSharing& sharing, int64_t parts, int64_t part) {
  Rows rows = rows_of(backend, examples, padded_tokens, sharing, parts);
  const HostBatch host(examples, rows);
  const int64_t each = rows.count / parts;
  const auto own = [&](const auto& all) {
    return std::vector(all.begin() + part * each, all.begin() + (part + 1) * each);
  };
  std::vector<Range> filled = filled_runs(rows, {part * each, each});
  TokenBatch batch{.tokens = backend.upload_ints(own(host.tokens)),
                   .positions = backend.upload_ints(own(host.positions)),
                   .segments = backend.upload_ints(host.segments),
                   .examples = backend.upload_ints(host.example_ids),
                   .targets = backend.upload_ints(own(host.targets)),
                   .places = own(host.places),
                   .token_rows = std::move(rows.of_tokens),
                   .filled = std::move(filled)};
  if (!sharing.is_on) return batch;
  const int64_t tokens = std::ssize(batch.token_rows);
  if (tokens > rows.count - std::ranges::count(host.segments, 0)) {
    batch.forks = backend.upload_ints(host.forks);
    batch.members = backend.upload_ints(host.members, {tokens, 2});
  }
  std::vector<bool> is_read;
  for (const int32_t target : own(host.targets)) is_read.push_back(target != kNoTarget);
  batch.read = upload_read_rows(backend, is_read);
  return batch;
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
