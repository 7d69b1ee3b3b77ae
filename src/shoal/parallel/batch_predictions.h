// What a model predicts of a batch's tokens, brought from the rows of ranks' passes into the examples' order.
#pragma once

#include "shoal/parallel/frozen_shard.h"

namespace shoal {

// Which row of this rank's batch holds each token of a pass's examples, counted end to end.
class TokenRows {
 public:
  static constexpr int64_t kPadding = -1;

  // `batch` is the shard's upload of the examples.
  TokenRows(const ModelShard& shard, const TokenBatch& batch);

  // A token of each row.
  std::vector<int64_t> tokens() const;

  // Each row gets the sum over its tokens.
  std::vector<float> by_row(std::span<const double> by_token, double scale) const;

  // Tokens that other ranks hold are left as they are.
  template <class T>
  void add_by_token(const std::vector<T>& by_row, double scale, std::span<double> by_token) const {
    for (const auto& [token, row] : own_) by_token[token] += scale * by_row[row];
  }

 private:
  int64_t rows_;
  std::vector<std::pair<int32_t, int32_t>> own_;  // token and row
};

// For each token of the examples, end to end; 0 for those without a target.
struct Predictions {
  std::vector<double> log_probs;  // of the target; under a teacher, minus the KL divergence
  std::vector<double> correct;    // 1 where the target is the first likeliest token
};

// A forward pass. Every rank is given all the examples, and gets the same. `micro_batch` is share_batch's.
Predictions predict(ModelShard& shard, DType precision, std::span<const Example> examples,
                    std::optional<int64_t> micro_batch = {}, const Standard& standard = {},
                    bool shares_prefixes = false);

}  // namespace shoal
