#include "infer/tiny_model.h"

#include <gtest/gtest.h>

#include <algorithm>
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

class LocalRunner final : public PagedRunner {
 public:
  LocalRunner(const TinyModel& tiny, const SchedulerOptions& options)
      : decoder_(*tiny.backend, tiny.model, options.precision, cache_layout(tiny.model.config(), options)),
        layout_(decoder_.cache().layout()) {}

  Capacity capacity() const override { return {.layout = layout_}; }
  void start(std::span<const SequenceStep> sequences) override {
    results_.push_back(decoder_.step(sequences));
  }
  std::vector<StepResult> finish() override {
    std::vector<StepResult> oldest = std::move(results_.front());
    results_.pop_front();
    return oldest;
  }
  KvPages read(int32_t /*pool*/, const PageLists& pages) override { return decoder_.cache().read(pages); }
  void write(int32_t /*pool*/, const KvPages& copies, const PageLists& pages) override {
    decoder_.cache().write(copies, pages);
  }

 private:
  Decoder decoder_;
  KvLayout layout_;
  std::deque<std::vector<StepResult>> results_;
};

void expect_score(const ScoredToken& found, std::vector<double> expected, size_t alternatives,
                  double tolerance) {
  EXPECT_NEAR(found.log_prob, expected.at(found.token), tolerance);
  ASSERT_EQ(found.alternatives.size(), alternatives);
  for (const Alternative& alternative : found.alternatives) {
    EXPECT_NEAR(alternative.log_prob, expected.at(alternative.token), tolerance);
    EXPECT_NEAR(alternative.log_prob, *std::ranges::max_element(expected), tolerance);
    expected[alternative.token] = -1e9;
  }
}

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

std::unique_ptr<PagedRunner> TinyModel::runner(const SchedulerOptions& options) const {
  return std::make_unique<LocalRunner>(*this, options);
}

Scheduler TinyModel::scheduler(const SchedulerOptions& options, std::optional<Tokenizer> tokenizer) const {
  return {{[this, options](const RankLost*) { return runner(options); }},
          model.config(),
          static_cast<int64_t>(model.parameters().adapter_count),
          std::move(tokenizer),
          options};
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

void expect_like_full_pass(const TinyModel& tiny, const Request& request, const Outcome& outcome,
                           double tolerance) {
  ASSERT_EQ(std::ssize(outcome.ids), request.max_tokens) << outcome.error;
  std::vector<int32_t> all = request.prompt;
  all.insert(all.end(), outcome.ids.begin(), outcome.ids.end());
  const auto expected = tiny.log_probs(all, request.adapter);
  ASSERT_EQ(outcome.prompt_scores.size(), request.prompt_log_probs ? request.prompt.size() - 1 : 0);
  for (size_t i = 0; i < outcome.prompt_scores.size(); ++i) {
    EXPECT_EQ(outcome.prompt_scores[i].token, all[i + 1]);
    expect_score(outcome.prompt_scores[i], expected[i], request.alternatives, tolerance);
  }
  for (size_t i = 0; i < outcome.tokens.size(); ++i) {
    expect_score(outcome.tokens[i], expected[request.prompt.size() - 1 + i], request.alternatives, tolerance);
  }
}

Request sampled(std::vector<int32_t> prompt, int64_t max_tokens, uint64_t seed, int32_t adapter) {
  return {.prompt = std::move(prompt),
          .adapter = adapter,
          .sampling = {.temperature = 1, .seed = seed},
          .max_tokens = max_tokens,
          .log_probs = true};
}

std::shared_ptr<TokenConstraint> scripted(std::vector<int32_t> tokens) {
  return std::make_shared<Script>(std::move(tokens));
}

}  // namespace shoal::test
