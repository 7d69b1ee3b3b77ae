#include "shoal/train/trainer.h"

#include <gtest/gtest.h>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/shape/shape_backend.h"
#include "shoal/nn/lora.h"
#include "shoal/train/schedule.h"
#include "support/fresh_weights.h"
#include "support/tiny_config.h"
#include "train/examples.h"
#include "train/pairs.h"

namespace shoal::test {
namespace {

constexpr std::string_view kFourExperts = R"("num_local_experts": 4)";

void expect_all_near(const std::vector<float>& found, const std::vector<float>& expected, float tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], expected[i], tolerance) << "at " << i;
}

struct TrainedModel {
  TrainedModel(Backend& backend, std::string_view family, std::string_view settings, bool lora = false)
      : model(tiny_config(family, settings)) {
    test::load_fresh(backend, model, {.trains = !lora});
    ParameterSet& set = model.parameters();
    if (lora)
      declare_adapter(set, outline_of(set, {.rank = 3, .alpha = 6, .targets = default_lora_targets(set)}));
    for (Parameter& half : set.adapters) initialize_parameter(backend, half, 0, {.trains = true});
  }

  // Of every base parameter, end to end. Clears them.
  std::vector<float> take_gradients(Backend& backend) {
    std::vector<float> all;
    for (const Parameter& parameter : model.parameters().base) {
      const std::vector<float> values = backend.download_floats(parameter.var.accumulator());
      all.insert(all.end(), values.begin(), values.end());
      backend.run(op::Fill{.y = parameter.var.accumulator()});
    }
    return all;
  }

  Model model;
};

TEST(Trainer, StepsAtEqualPaddingRecordIdenticalOperations) {
  const std::vector<Example> first = {example_of(1, {5, 7}), example_of(2, {3}, 2), example_of(3, {9}),
                                      example_of(4, {2})};
  const std::vector<Example> second = {example_of(5, {20}, 11), example_of(6, {1, 1, 4}), example_of(7, {6}),
                                       example_of(8, {8, 8})};
  for (const auto& [family, settings] : {std::pair<std::string_view, std::string_view>{"llama", ""},
                                         {"gpt2", R"("n_embd": 24, "n_layer": 2, "n_head": 2)"},
                                         {"mixtral", kFourExperts}}) {
    for (const bool lora : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, lora {}", family, lora));
      ShapeBackend backend;
      TrainedModel trained(backend, family, settings, lora);
      ModelShard shard(backend, trained.model);
      Trainer trainer(shard, {.micro_batch = 2,
                              .padded_tokens = 32,
                              .dropout = 0.1,
                              .balance_coefficient = 0.01,
                              .z_loss_coefficient = 0.001,
                              .capacity_factor = 1.5,
                              .optimizer = {.weight_decay = 0.1, .clip = 1}});
      const auto record = [&](int64_t number, const std::vector<Example>& examples, double rate) {
        backend.take_record();
        trainer.step(number, examples, rate);
        return backend.take_record();
      };
      const std::vector<std::string> expected = record(1, first, 1e-3);
      const size_t held = backend.live_bytes();
      EXPECT_GT(expected.size(), 100);
      EXPECT_TRUE(expected.back().starts_with("adamw"));
      EXPECT_EQ(record(77, second, 5e-5), expected);
      EXPECT_EQ(backend.live_bytes(), held);
      EXPECT_NE(record(78, {example_of(9, {30}), example_of(10, {30}), first[0], first[1]}, 5e-5), expected);
    }
  }
}

TEST(Trainer, MicroBatchingAndPaddingChangeNothingButRounding) {
  const std::vector<Example> examples = {example_of(1, {6}, 5), example_of(2, {9}), example_of(3, {4, 8}, 1)};
  const auto two_steps = [&](int64_t micro_batch, int64_t padded_tokens) {
    const std::unique_ptr<Backend> backend = make_cpu_backend(1);
    TrainedModel trained(*backend, "mixtral", kFourExperts);
    ModelShard shard(*backend, trained.model);
    Trainer trainer(shard, {.micro_batch = micro_batch,
                            .padded_tokens = padded_tokens,
                            .dropout = 0.2,
                            .balance_coefficient = 0.5,
                            .z_loss_coefficient = 0.1,
                            .capacity_factor = 1});
    trainer.step(1, examples, 1e-3);
    return trainer.step(2, examples, 1e-3);
  };
  const StepRecord whole = two_steps(3, 0);
  EXPECT_EQ(whole.tokens, 27);
  EXPECT_EQ(whole.targets, 21);
  for (const StepRecord& other : {two_steps(1, 0), two_steps(2, 40)}) {
    EXPECT_NEAR(other.loss, whole.loss, 1e-5);
    EXPECT_NEAR(other.grad_norm, whole.grad_norm, 1e-4);
    EXPECT_NEAR(other.aux_loss.value_or(0), whole.aux_loss.value_or(-1), 1e-5);
  }
}

// The mean of -log sigmoid(beta (log p(chosen) - log p(rejected))), from whole logits of one example at a
// time.
double pair_loss_from_logits(ModelShard& shard, std::span<const Example> examples) {
  std::vector<double> log_probs(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    Tape tape(shard.backend(), Tape::Mode::forward_only);
    Pass pass{tape, shard.upload(examples.subspan(i, 1))};
    const Tensor logits = shard.logits(pass, shard.forward(pass).value_or(Var{}));
    const std::vector<float> values = shard.backend().download_floats(logits);
    for (int64_t token = 0; token < logits.rows(); ++token) {
      if (examples[i].targets[token] == kNoTarget) continue;
      const auto row = std::span(values).subspan(token * logits.columns(), logits.columns());
      double sum = 0;
      for (const double logit : row) sum += std::exp(logit);
      log_probs[i] += row[examples[i].targets[token]] - std::log(sum);
    }
  }
  double loss = 0;
  for (size_t i = 0; i < examples.size(); i += 2)
    loss -= std::log(1 / (1 + std::exp(-kPairBeta * (log_probs[i] - log_probs[i + 1]))));
  return 2 * loss / static_cast<double>(examples.size());
}

// Takes the gradients, and gives the step up.
class GradientTaker final : public StepExtension {
 public:
  explicit GradientTaker(std::function<void()> take) : take_(std::move(take)) {}
  void before_forward(Pass& /*pass*/) override {}
  void after_forward(Pass& /*pass*/, double /*share*/) override {}
  bool before_update() override {
    take_();
    return false;
  }
  void add_metrics(StepRecord& /*record*/) override {}

 private:
  std::function<void()> take_;
};

TEST(Trainer, AnObjectiveOverPairsHasTheLossAndGradientOfItsFormula) {
  const std::vector<Example> examples =
      paired({example_of(1, {6}, 2), example_of(2, {9}, 5), example_of(3, {4, 3}, 1), example_of(4, {5}),
              example_of(5, {3}), example_of(6, {8}, 5)});
  for (const int64_t micro_batch : {1, 2, 3}) {
    SCOPED_TRACE(micro_batch);
    const std::unique_ptr<Backend> backend = make_cpu_backend(1);
    TrainedModel trained(*backend, "llama", "");
    ModelShard shard(*backend, trained.model);
    Trainer trainer(
        shard, {.micro_batch = micro_batch, .padded_tokens = 16, .objective = preference_loss(kPairBeta)});
    EXPECT_NEAR(trainer.step(1, examples, 0).loss, pair_loss_from_logits(shard, examples), 1e-5);

    std::vector<float> gradient;
    trainer.extend(std::make_unique<GradientTaker>([&] { gradient = trained.take_gradients(*backend); }));
    trainer.step(2, examples, 0);
    // A central difference along the gradient is its norm.
    const double norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    const auto loss_after_moving = [&](double distance) {
      auto slope = gradient.begin();
      for (Parameter& parameter : trained.model.parameters().base) {
        std::vector<float> values = backend->download_floats(parameter.var.value);
        for (float& value : values) value += static_cast<float>(distance * *slope++ / norm);
        parameter.var.value = backend->upload_floats(values, parameter.var.value.shape());
      }
      return pair_loss_from_logits(shard, examples);
    };
    constexpr double kDistance = 1e-3;
    const double uphill = loss_after_moving(kDistance);
    ASSERT_GT(norm, 0.1);
    EXPECT_NEAR((uphill - loss_after_moving(-2 * kDistance)) / (2 * kDistance), norm, 1e-3 * norm);
  }
}

TEST(Trainer, StepsOverPairsRecordIdenticalOperationsToo) {
  ShapeBackend backend;
  TrainedModel trained(backend, "llama", "");
  ModelShard shard(backend, trained.model);
  Trainer trainer(shard, {.padded_tokens = 32, .objective = preference_loss(kPairBeta)});
  backend.take_record();
  trainer.step(1, paired({example_of(1, {5, 7}), example_of(2, {3}, 2)}), 1e-3);
  const std::vector<std::string> expected = backend.take_record();
  trainer.step(2, paired({example_of(3, {9}, 4), example_of(4, {20})}), 1e-4);
  EXPECT_EQ(backend.take_record(), expected);
  EXPECT_EQ(
      std::ranges::count_if(expected, [](const std::string& op) { return op.starts_with("head_loss"); }), 2);
}

// As two pipeline stages would run it: only the stream goes forward, and only its gradient comes back.
TEST(Model, RangesOfBlocksRunAloneFromSuppliedGradients) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  TrainedModel trained(*backend, "llama", "");
  const Model& model = trained.model;
  const std::vector<Example> examples = {example_of(1, {7}), example_of(2, {5})};
  const TokenBatch batch = upload_examples(*backend, examples);
  const Tensor weight = backend->upload_floats(std::vector(12, 0.1F));

  Tape whole_tape(*backend, Tape::Mode::record);
  Pass whole{whole_tape, batch};
  model.head_loss(whole, model.final_norm(whole, model.forward(whole)), weight);
  whole_tape.backward();
  const std::vector<float> expected = trained.take_gradients(*backend);
  ASSERT_GT(std::ranges::max(expected), 0.01);

  Tape early_tape(*backend, Tape::Mode::record);
  Tape late_tape(*backend, Tape::Mode::record);
  Pass early{.tape = early_tape, .batch = batch, .taps = {{"model.layers.0", {}}}};
  Pass late{late_tape, batch};
  const Var handed = late_tape.watch(model.run_blocks(early, model.embed(early), 0, 1).value);
  model.head_loss(late, model.final_norm(late, model.run_blocks(late, handed, 1, 2)), weight);
  late_tape.backward();
  early_tape.seed(early.taps.at("model.layers.0"), handed.grad->sum());
  early_tape.backward();
  expect_all_near(trained.take_gradients(*backend), expected, 1e-6F);
}

TEST(Schedule, WarmsUpThenDecaysToItsFloor) {
  Schedule schedule{
      .peak = 2, .decay = Schedule::Decay::linear, .warmup = 2, .decay_steps = 6, .floor_ratio = 0.1};
  const auto rates = [&] {
    std::vector<float> all;
    for (int64_t step = 1; step <= 8; ++step) all.push_back(static_cast<float>(schedule.rate(step)));
    return all;
  };
  expect_all_near(rates(), {1, 2, 2, 1.55, 1.1, 0.65, 0.2, 0.2}, 1e-4F);
  schedule.decay = Schedule::Decay::cosine;
  expect_all_near(rates(), {1, 2, 2, 1.7364, 1.1, 0.4636, 0.2, 0.2}, 1e-4F);
  schedule.decay = Schedule::Decay::constant;
  expect_all_near(rates(), {1, 2, 2, 2, 2, 2, 2, 2}, 1e-4F);
}

}  // namespace
}  // namespace shoal::test
