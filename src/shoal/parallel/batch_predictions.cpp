#include "shoal/parallel/batch_predictions.h"

namespace shoal {

TokenRows::TokenRows(const ModelShard& shard, const TokenBatch& batch) : rows_(batch.tokens.size()) {
  const int64_t first_row = rows_ * shard.rank().index_along("seq");
  for (int64_t token = 0; token < std::ssize(batch.token_rows); ++token) {
    const int64_t row = batch.token_rows[token] - first_row;
    if (row >= 0 && row < rows_) own_.emplace_back(token, row);
  }
}

std::vector<int64_t> TokenRows::tokens() const {
  std::vector<int64_t> tokens(rows_, kPadding);
  for (const auto& [token, row] : own_) tokens[row] = token;
  return tokens;
}

std::vector<float> TokenRows::by_row(std::span<const double> by_token, double scale) const {
  std::vector<double> sums(rows_);
  for (const auto& [token, row] : own_) sums[row] += scale * by_token[token];
  return {sums.begin(), sums.end()};
}

Predictions predict(ModelShard& shard, DType precision, std::span<const Example> examples,
                    std::optional<int64_t> micro_batch, const Standard& standard, bool shares_prefixes) {
  struct ScoredPass {
    int64_t first_token;
    TokenRows rows;
    ops::TokenScores scores;
  };
  Backend& backend = shard.backend();
  std::vector<ScoredPass> scored;
  const PrefixSharing sharing = shard.sharing(shares_prefixes, standard.teacher);
  for (const PassShare& part : shard.passes(examples, micro_batch, sharing)) {
    Tape tape(backend, Tape::Mode::forward_only);
    Pass pass{tape, shard.upload(part.examples, 0, sharing), precision};
    PassLoss loss(standard, shard, pass);
    const std::optional<Var> stream = shard.forward(pass);
    if (!stream) continue;
    const ops::TokenScores scores = loss(*stream);
    backend.submit();
    if (shard.rank().index_along("model") == 0)
      scored.push_back({part.first_token, {shard, pass.batch}, scores});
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
