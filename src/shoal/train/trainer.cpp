#include "shoal/train/trainer.h"

#include <cmath>

#include "shoal/base/hash.h"

namespace shoal {
namespace {

// A token's key depends on its place in the whole step, not on the micro-batch that holds it.
Tensor upload_token_keys(Backend& backend, uint64_t step_key, int64_t first_token, int64_t count) {
  std::vector<int32_t> halves;
  for (int64_t token = first_token; token < first_token + count; ++token) {
    const uint64_t key = random_bits(step_key, token);
    halves.insert(halves.end(), {static_cast<int32_t>(key), static_cast<int32_t>(key >> 32)});
  }
  return backend.upload_ints(halves, {count, 2});
}

// `statistics` holds each layer's, as op::Route gives them, for one pass after another.
void add_router_metrics(Backend& backend, const ModelConfig& config, const std::vector<Tensor>& statistics,
                        StepRecord& record) {
  const int64_t layers = config.layers_with_experts();
  const int64_t experts = config.mixture.experts;
  const auto tokens = static_cast<double>(record.tokens);
  record.expert_load.assign(layers, std::vector<double>(experts));
  double balance = 0;
  for (size_t i = 0; i < statistics.size(); ++i) {
    const std::vector<float> values = backend.download_floats(statistics[i]);
    for (int64_t expert = 0; expert < experts; ++expert) {
      record.expert_load[i % layers][expert] +=
          values[expert] / (tokens * static_cast<double>(config.mixture.top_k));
    }
    balance += values[experts];
  }
  record.aux_loss = balance / (tokens * static_cast<double>(layers));
}

}  // namespace

Trainer::Trainer(Backend& backend, Model& model, const TrainerSettings& settings)
    : backend_(backend),
      model_(model),
      settings_(settings),
      optimizer_(backend, model.parameters(), settings.optimizer) {}

StepRecord Trainer::step(int64_t number, std::span<const Example> examples, double learning_rate) {
  StepRecord record{.step = number,
                    .lr = learning_rate,
                    .tokens = count_tokens(examples),
                    .targets = count_targets(examples)};
  const auto scalar = [&](double value) { return backend_.upload_floats({static_cast<float>(value)}); };
  const Tensor target_weight = scalar(1 / static_cast<double>(record.targets));
  const auto routers = static_cast<double>(std::max<int64_t>(model_.config().layers_with_experts(), 1));
  const ops::RouterTraining router{.capacity_factor = static_cast<float>(settings_.capacity_factor),
                                   .balance = static_cast<float>(settings_.balance_coefficient / routers),
                                   .z = static_cast<float>(settings_.z_loss_coefficient / routers),
                                   .token_weight = scalar(1 / static_cast<double>(record.tokens))};
  const uint64_t step_key = random_bits(random_bits(settings_.seed, 0), number);

  std::vector<Tensor> losses;
  std::vector<Tensor> router_statistics;
  for (int64_t first_token = 0; !examples.empty();) {
    const std::span<const Example> part =
        examples.first(std::min(settings_.micro_batch, std::ssize(examples)));
    Tape tape(backend_, Tape::Mode::record);
    Pass pass{tape, upload_examples(backend_, part, settings_.padded_tokens), settings_.precision,
              static_cast<float>(settings_.dropout), router};
    if (pass.dropout > 0)
      pass.batch.token_keys = upload_token_keys(backend_, step_key, first_token, pass.batch.tokens.size());
    losses.push_back(model_.loss(pass, model_.forward(pass), target_weight).losses);
    tape.backward();
    router_statistics.insert(router_statistics.end(), pass.router_statistics.begin(),
                             pass.router_statistics.end());
    first_token += count_tokens(part);
    examples = examples.subspan(part.size());
  }
  const Tensor grad_norm = optimizer_.step(scalar(learning_rate));

  for (const Tensor& part : losses) {
    for (const float loss : backend_.download_floats(part)) record.loss += loss;
  }
  record.loss /= static_cast<double>(record.targets);
  record.grad_norm = backend_.download_floats(grad_norm).front();
  record.skipped = !std::isfinite(record.grad_norm);
  if (!router_statistics.empty()) add_router_metrics(backend_, model_.config(), router_statistics, record);
  return record;
}

}  // namespace shoal
