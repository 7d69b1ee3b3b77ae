#include "shoal/parallel/batch_predictions.h"

namespace shoal {

TokenRows::TokenRows(const ModelShard& shard, std::span<const Example> examples, int64_t padded_tokens,
                     const TokenBatch& batch)
    : tokens_(batch.tokens.size(), kPadding) {
  const std::vector<int64_t> rows = batch_rows(shard.backend(), examples, padded_tokens);
  const int64_t first_row = std::ssize(tokens_) * shard.rank().index_along("seq");
  int64_t token = 0;
  for (size_t example = 0; example < examples.size(); ++example) {
    for (int64_t i = 0; i < std::ssize(examples[example].inputs); ++i, ++token) {
      const int64_t row = rows[example] + i - first_row;
      if (row >= 0 && row < std::ssize(tokens_)) tokens_[row] = token;
    }
  }
}

std::vector<float> TokenRows::by_row(std::span<const double> by_token, double scale) const {
  std::vector<float> values(tokens_.size());
  for (size_t row = 0; row < tokens_.size(); ++row) {
    if (tokens_[row] != kPadding) values[row] = static_cast<float>(scale * by_token[tokens_[row]]);
  }
  return values;
}

Predictions predict(ModelShard& shard, DType precision, std::span<const Example> examples,
                    std::optional<int64_t> micro_batch, const Standard& standard) {
  struct ScoredPass {
    int64_t first_token;
    TokenRows rows;
    ops::TokenScores scores;
  };
  Backend& backend = shard.backend();
  std::vector<ScoredPass> scored;
  for (const PassShare& part : shard.passes(examples, micro_batch)) {
    Tape tape(backend, Tape::Mode::forward_only);
    Pass pass{tape, shard.upload(part.examples), precision};
    PassLoss loss(standard, shard, pass);
    const std::optional<Var> stream = shard.forward(pass);
    if (!stream) continue;
    const ops::TokenScores scores = loss(*stream);
    backend.submit();
    if (shard.rank().index_along("model") == 0)
      scored.push_back({part.first_token, {shard, part.examples, 0, pass.batch}, scores});
  }
  // One rank has each token, so the sum over ranks is exact.
  const int64_t tokens = count_tokens(examples);
  std::vector<double> all(2 * tokens);
  for (const auto& [first_token, rows, scores] : scored) {
    rows.add_by_token(backend.download_floats(scores.losses), -1, std::span(all).subspan(first_token));
    rows.add_by_token(backend.download_ints(scores.correct), 1, std::span(all).subspan(tokens + first_token));
  }
  all = shard.everyone().sum(std::move(all));
  return {{all.begin(), all.begin() + tokens}, {all.begin() + tokens, all.end()}};
}

}  // namespace shoal
