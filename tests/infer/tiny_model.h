// Small random models, and plain ways to get from them what a scheduler should give.
#pragma once

#include <map>

#include "shoal/infer/scheduler.h"

namespace shoal::test {

struct TinyModel {
  // `settings` are more fields of its config.json. The vocabulary is that of byte_level_tokenizer().
  explicit TinyModel(std::string_view family = "llama", std::string_view settings = "", int adapters = 0,
                     std::unique_ptr<Backend> on = nullptr);

  // The whole model on its backend, with no ranks.
  std::unique_ptr<PagedRunner> runner(const SchedulerOptions& options) const;
  Scheduler scheduler(const SchedulerOptions& options = {}, std::optional<Tokenizer> tokenizer = {}) const;
  // [token][vocabulary], from one forward pass without a cache.
  std::vector<std::vector<double>> log_probs(const std::vector<int32_t>& tokens, int32_t adapter = 0) const;
  // Makes a token's embedding NaN.
  void damage(int32_t token) const;

  std::unique_ptr<Backend> backend;
  Model model;
};

// Settings for qwen2: two layers with a sliding window of 6, around one with full attention.
constexpr auto kMixedWindows = R"("num_hidden_layers": 3, "use_sliding_window": true, "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])";

// Settings for qwen3_5_text: a recurrent layer, then one with attention.
constexpr auto kDeltaNet = R"("full_attention_interval": 2, "head_dim": 8, "linear_num_key_heads": 1,
    "linear_num_value_heads": 2, "linear_key_head_dim": 4, "linear_value_head_dim": 4)";

// Each seed's tokens start with those of its shorter runs. All are below 200.
std::vector<int32_t> random_tokens(uint64_t seed, int64_t count);

// A request's events, joined.
struct Outcome {
  void add(const Event& event);

  std::vector<int32_t> ids;
  std::vector<ScoredToken> tokens;
  std::vector<std::string> pieces;
  std::string text;
  std::vector<ScoredToken> prompt_scores;
  int64_t cached_tokens = 0;
  Finish finish = Finish::none;
  std::string error;
};

using Outcomes = std::map<RequestId, Outcome>;

void step_into(Scheduler& scheduler, Outcomes& outcomes);
// Adds the requests under their indices, and steps until all are over.
Outcomes run_all(Scheduler& scheduler, const std::vector<Request>& requests);
inline Outcome run_one(Scheduler& scheduler, const Request& request) {
  return run_all(scheduler, {request}).at(0);
}

// At temperature 1, with log-probabilities.
Request sampled(std::vector<int32_t> prompt, int64_t max_tokens, uint64_t seed = 0, int32_t adapter = 0);
// That the outcome is whole, and each of its log-probabilities is that of a pass without a cache.
void expect_like_full_pass(const TinyModel& tiny, const Request& request, const Outcome& outcome,
                           double tolerance = 1e-4);

// Allows only these tokens, in order, and then nothing.
std::shared_ptr<TokenConstraint> scripted(std::vector<int32_t> tokens);

}  // namespace shoal::test
