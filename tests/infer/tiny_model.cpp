#include "infer/tiny_model.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/nn/lora.h"
#include "support/fresh_weights.h"
#include "support/tiny_config.h"

namespace shoal::test {
namespace {

class Script final : public TokenConstraint {
 public:
  explicit Script(std::vector<int32_t> tokens) : tokens_(std::move(tokens)) {}

  void allow(std::span<uint32_t> mask) override {
    if (next_ < tokens_.size()) mask[tokens_[next_] / 32] |= 1U << (tokens_[next_] % 32);
  }
  void accept(int32_t token) override { EXPECT_EQ(token, tokens_.at(next_++)); }

 private:
  std::vector<int32_t> tokens_;
  size_t next_ = 0;
};

}  // namespace

TinyModel::TinyModel(std::string_view family, std::string_view settings, int adapters,
                     std::unique_ptr<Backend> on)
    : backend(on ? std::move(on) : make_cpu_backend(1)), model(tiny_config(family, settings)) {
  test::load_fresh(*backend, model);
  ParameterSet& set = model.parameters();
  for (int adapter = 0; adapter < adapters; ++adapter) {
    const LoraConfig config{.rank = 2 + adapter, .alpha = 4, .targets = default_lora_targets(set)};
    declare_adapter(set, outline_of(set, config));
  }
  uint64_t seed = 0;
  for (Parameter& half : set.adapters) {
    half.init_stddev = 0.2F;
    initialize_parameter(*backend, half, ++seed, {});
  }
}

std::vector<std::vector<double>> TinyModel::log_probs(const std::vector<int32_t>& tokens,
                                                      int32_t adapter) const {
  std::vector<int32_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), 0);
  const auto all = [&](int32_t value) { return backend->upload_ints(std::vector(tokens.size(), value)); };
  Tape tape(*backend, Tape::Mode::forward_only);
  Pass pass{.tape = tape,
            .batch = {.tokens = backend->upload_ints(tokens),
                      .positions = backend->upload_ints(positions),
                      .segments = all(1),
                      .examples = all(1),
                      .adapters = all(adapter)}};
  const std::vector<float> logits = backend->download_floats(model.logits(pass, model.forward(pass)));
  std::vector<std::vector<double>> rows;
  for (auto first = logits.begin(); first != logits.end(); first += model.config().vocabulary) {
    std::vector<double>& row = rows.emplace_back(first, first + model.config().vocabulary);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit);
    for (double& logit : row) logit -= std::log(sum);
  }
  return rows;
}

void TinyModel::damage(int32_t token) const {
  const int64_t width = model.config().width;
  backend->run(op::PutRows{backend->upload_floats(std::vector(width, std::nanf("")), {1, width}),
                           backend->upload_ints({token}), model.token_table().var.value});
}

std::vector<int32_t> random_tokens(uint64_t seed, int64_t count) {
  std::vector<int32_t> tokens(count);
  for (int64_t i = 0; i < count; ++i) tokens[i] = static_cast<int32_t>(random_bits(seed, i) % 200);
  return tokens;
}

void Outcome::add(const Event& event) {
  EXPECT_EQ(finish, Finish::none) << "an event came after the last";
  if (event.token) {
    ids.push_back(event.token->token);
    tokens.push_back(*event.token);
  }
  pieces.push_back(event.text);
  text += event.text;
  prompt_scores.insert(prompt_scores.end(), event.prompt_scores.begin(), event.prompt_scores.end());
  cached_tokens = event.cached_tokens;
  finish = event.finish;
  error = event.error;
}

void step_into(Scheduler& scheduler, Outcomes& outcomes) {
  for (const Update& update : scheduler.step()) outcomes[update.id].add(update.event);
}

Outcomes run_all(Scheduler& scheduler, const std::vector<Request>& requests) {
  for (size_t id = 0; id < requests.size(); ++id) scheduler.add(id, requests[id]);
  Outcomes outcomes;
  for (int step = 0; step < 5000 && !scheduler.is_idle(); ++step) step_into(scheduler, outcomes);
  EXPECT_TRUE(scheduler.is_idle());
  EXPECT_EQ(scheduler.stats().used_pages, 0);
  return outcomes;
}

std::shared_ptr<TokenConstraint> scripted(std::vector<int32_t> tokens) {
  return std::make_shared<Script>(std::move(tokens));
}

}  // namespace shoal::test
