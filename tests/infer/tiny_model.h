// Small random models, and plain ways to get from them what a scheduler should give.
#pragma once

#include <map>

#include "shoal/infer/scheduler.h"

namespace shoal::test {

struct TinyModel {
  // `settings` are more fields of its config.json. The vocabulary is that of byte_level_tokenizer().
  explicit TinyModel(std::string_view family = "llama", std::string_view settings = "", int adapters = 0,
                     std::unique_ptr<Backend> on = nullptr);

  Scheduler scheduler(const SchedulerOptions& options = {}, std::optional<Tokenizer> tokenizer = {}) const {
    return {*backend, model, std::move(tokenizer), options};
  }
  // [token][vocabulary], from one forward pass without a cache.
  std::vector<std::vector<double>> log_probs(const std::vector<int32_t>& tokens, int32_t adapter = 0) const;
  // Makes a token's embedding NaN.
  void damage(int32_t token) const;

  std::unique_ptr<Backend> backend;
  Model model;
};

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

// Allows only these tokens, in order, and then nothing.
std::shared_ptr<TokenConstraint> scripted(std::vector<int32_t> tokens);

}  // namespace shoal::test
