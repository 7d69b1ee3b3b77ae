#include "shoal/train/trainer.h"

#include <cmath>

#include "shoal/base/hash.h"
#include "shoal/base/stopwatch.h"

namespace shoal {
namespace {

// A token's key depends on its place in the whole step, not on the rank or the micro-batch that holds it.
Tensor upload_token_keys(Backend& backend, uint64_t step_key, const PassShare& part, int64_t padded_tokens,
                         Range own) {
  const std::vector<int64_t> rows = batch_rows(backend, part.examples, padded_tokens);
  std::vector<int32_t> halves(2 * own.count);
  int64_t token = part.first_token;
  for (size_t example = 0; example < part.examples.size(); ++example) {
    for (int64_t i = 0; i < std::ssize(part.examples[example].inputs); ++i) {
      const uint64_t key = random_bits(step_key, token++);
      const int64_t row = rows[example] + i - own.first;
      if (row < 0 || row >= own.count) continue;
      halves[2 * row] = static_cast<int32_t>(key);
      halves[2 * row + 1] = static_cast<int32_t>(key >> 32);
    }
  }
  return backend.upload_ints(halves, {own.count, 2});
}

Tensor upload_scalar(Backend& backend, double value) {
  return backend.upload_floats({static_cast<float>(value)});
}

// The tokens and the targets of a rank's own passes, at least one of each.
std::pair<int64_t, int64_t> own_counts(const StepShare& share) {
  int64_t tokens = 0;
  int64_t targets = 0;
  for (const PassShare& pass : share.passes) {
    tokens += count_tokens(pass.examples);
    targets += count_targets(pass.examples);
  }
  return {std::max<int64_t>(tokens, 1), std::max<int64_t>(targets, 1)};
}

// A pass between its forward and its backward.
struct OpenPass {
  explicit OpenPass(Backend& backend) : tape(backend, Tape::Mode::record) {}

  Tape tape;
  Pass pass{tape};
};

}  // namespace

Trainer::Trainer(ModelShard& shard, const TrainerSettings& settings)
    : shard_(shard),
      backend_(shard.backend()),
      settings_(settings),
      keeping_(plan_activations(shard.model(), settings.keeping)),
      optimizer_(shard, settings.optimizer) {
  const Layout& layout = shard.layout();
  const bool are_replicas = layout.mesh.size() > 1 && layout.mesh.size_along({"data"}) == layout.mesh.size();
  if (settings.balances_replicas && are_replicas && !layout.has_replicas_apart) balancer_.emplace(layout);
}

StepRecord Trainer::step(int64_t number, std::span<const Example> examples, double learning_rate) {
  return start(number, examples, learning_rate)();
}

StepRecord Trainer::step(int64_t number, const StepShare& share, double learning_rate) {
  return start(number, share, learning_rate)();
}

std::function<StepRecord()> Trainer::start(int64_t number, std::span<const Example> examples,
                                           double learning_rate) {
  std::vector<PassShare> passes =
      balancer_ ? balancer_->passes(shard_.rank().number, examples, settings_.micro_batch)
                : shard_.passes(examples, settings_.micro_batch);
  std::function<StepRecord()> finish =
      start(number, {std::move(passes), count_tokens(examples), count_targets(examples)}, learning_rate);
  if (settings_.sync_every > 0 && (number % settings_.sync_every == 0 || number == settings_.last_step))
    optimizer_.merge(
        learning_rate < settings_.peak_rate ? static_cast<float>(learning_rate / settings_.peak_rate) : 1);
  return finish;
}

std::function<StepRecord()> Trainer::start(int64_t number, const StepShare& share, double learning_rate) {
  const Stopwatch watch;
  const Outputs outputs = run_passes(number, share);
  const double seconds = watch.seconds();
  shard_.finish_gradients();
  report_time(seconds);
  if (extension_ && !extension_->before_update()) return [] { return StepRecord{}; };
  const Tensor grad_norm = optimizer_.step(upload_scalar(backend_, learning_rate));
  backend_.submit();

  StepRecord record{.step = number, .lr = learning_rate, .tokens = share.tokens, .targets = share.targets};
  return [this, record, grad_norm, outputs]() mutable {
    record.grad_norm = backend_.download_floats(grad_norm).front();
    record.skipped = !std::isfinite(record.grad_norm);
    add_metrics(outputs, record);
    return record;
  };
}

Trainer::Outputs Trainer::run_passes(int64_t number, const StepShare& share) {
  const auto [all_tokens, targets] =
      shard_.layout().has_replicas_apart ? own_counts(share) : std::pair(share.tokens, share.targets);
  const Tensor target_weight = upload_scalar(backend_, 1 / static_cast<double>(targets));
  const auto routers =
      static_cast<double>(std::max<int64_t>(shard_.model().config().layers_with_experts(), 1));
  const ops::RouterTraining router{
      .capacity_factor = static_cast<float>(settings_.capacity_factor),
      .balance = static_cast<float>(settings_.balance_coefficient / routers),
      .z = static_cast<float>(settings_.z_loss_coefficient / routers),
      .token_weight = upload_scalar(backend_, 1 / static_cast<double>(all_tokens))};
  const uint64_t step_key = random_bits(random_bits(settings_.seed, 0), number);
  const Rank& rank = shard_.rank();

  Outputs outputs;
  std::deque<OpenPass> open;
  auto next = share.passes.begin();
  for (const Direction direction : stage_actions(shard_.layout().schedule, rank.index_along("pipeline"),
                                                 rank.size_along("pipeline"), std::ssize(share.passes))) {
    if (direction == Direction::backward) {
      open.front().tape.backward();
      open.pop_front();
      // Passes then share a program, however many a step has.
      if (share.passes.size() > 1) backend_.submit();
      continue;
    }
    const PassShare& part = *next++;
    const bool is_last = next == share.passes.end();
    Pass& pass = open.emplace_back(backend_).pass;
    pass.batch = shard_.upload(part.examples, settings_.padded_tokens);
    pass.precision = settings_.precision;
    pass.dropout = static_cast<float>(settings_.dropout);
    pass.router = router;
    pass.keeping = &keeping_;
    if (const int64_t tokens = pass.batch.tokens.size(); pass.dropout > 0) {
      pass.batch.token_keys = upload_token_keys(backend_, step_key, part, settings_.padded_tokens,
                                                {tokens * rank.index_along("seq"), tokens});
    }
    if (extension_) extension_->before_forward(pass);
    const std::optional<Var> stream = shard_.forward(pass, is_last);
    if (extension_) {
      extension_->after_forward(
          pass, static_cast<double>(count_tokens(part.examples)) / static_cast<double>(share.tokens));
    }
    if (stream) outputs.losses.push_back(shard_.loss(pass, *stream, target_weight, is_last).losses);
    std::ranges::copy(pass.router_statistics, std::back_inserter(outputs.router_statistics));
  }
  return outputs;
}

void Trainer::report_time(double seconds) {
  if (!balancer_) return;
  std::vector<double> all(shard_.everyone().size());
  all[shard_.rank().index_along("data")] = seconds;
  balancer_->record(shard_.everyone().sum(std::move(all)));
}

void Trainer::add_metrics(const Outputs& outputs, StepRecord& record) const {
  if (extension_) extension_->add_metrics(record);
  const ModelConfig& config = shard_.model().config();
  const int64_t routers = config.layers_with_experts();
  const int64_t experts = config.experts;
  const auto routers_before = [&](int64_t layer) {
    return std::ranges::count(std::span(config.layers).first(layer), true, &BlockOutline::has_experts);
  };
  const int64_t first_router = routers_before(shard_.shards().layers.first);
  const int64_t own_routers = routers_before(shard_.shards().layers.end()) - first_router;

  // Each router's count for each expert, then the loss and the balance loss.
  std::vector<double> sums(routers * experts + 2);
  if (shard_.rank().index_along("model") == 0) {
    for (const Tensor& losses : outputs.losses) {
      for (const float loss : backend_.download_floats(losses)) sums[routers * experts] += loss;
    }
    for (int64_t i = 0; i < std::ssize(outputs.router_statistics); ++i) {
      const std::vector<float> values = backend_.download_floats(outputs.router_statistics[i]);
      for (int64_t expert = 0; expert < experts; ++expert)
        sums[(first_router + i % own_routers) * experts + expert] += values[expert];
      sums.back() += values[experts];
    }
  }
  sums = shard_.everyone().sum(std::move(sums));

  record.loss = sums[routers * experts] / static_cast<double>(record.targets);
  if (routers == 0) return;
  record.aux_loss = sums.back() / static_cast<double>(record.tokens * routers);
  record.expert_load.resize(routers);
  for (int64_t i = 0; i < routers * experts; ++i)
    record.expert_load[i / experts].push_back(sums[i] / static_cast<double>(record.tokens * config.top_k));
}

}  // namespace shoal
