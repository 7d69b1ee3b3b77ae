#include "shoal/plan/companions.h"

#include <algorithm>

namespace shoal::plan {

Companions::Companions(const JobShape& job, ShapeBackend& backend, ModelShard& shard)
    : job_(job), backend_(backend), shard_(shard) {
  if (!job.frozen) return;
  const ModelSpec& spec = job.frozen->model;
  Model model(spec.config);
  if (!job.frozen->outline.adapter.empty()) declare_adapter(model.parameters(), job.frozen->outline.adapter);
  frozen_.emplace(shard, spec.config, job.frozen->outline, shape_reader(model, spec), job.settings.precision);
}

ModelShard* Companions::teacher() {
  return frozen_ && job_.frozen.value().teaches ? &frozen_->shard() : nullptr;
}

void Companions::run_reference(std::span<const Example> examples) {
  if (!frozen_ || teacher() != nullptr) return;
  ModelShard& reference = frozen_->shard();
  Tape tape(backend_, Tape::Mode::forward_only);
  Pass pass{tape, reference.upload(examples), job_.settings.precision};
  if (const std::optional<Var> stream = reference.forward(pass)) reference.loss(pass, *stream);
}

Companions::Decoding Companions::decode(int64_t answers) {
  if (!job_.answers) return {};
  const SchedulerOptions& options = job_.scheduler;
  const KvLayout layout = cache_layout(job_.model.config, options);
  const uint64_t weights = backend_.live_bytes();
  ShardDecoder decoder(shard_, {options.precision, layout, job_.kv_shard});
  const uint64_t at_rest = backend_.live_bytes();

  const Draw draw;
  const auto step = [&](int64_t sequences, int64_t each, int64_t cached) {
    const std::vector<int32_t> tokens(each);
    const PageLists pages(layout.groups.size(), std::vector<int32_t>(layout.pages_for(cached + each)));
    backend_.expect(
        {.example_tokens = static_cast<double>(each), .cached_tokens = static_cast<double>(cached)});
    backend_.take_work();
    decoder.step(std::vector<SequenceStep>(sequences, {.tokens = tokens, .pages = pages, .draw = &draw}));
    return backend_.take_work();
  };
  const int64_t context = longest_context(job_.model.config, options);
  const int64_t prompt = std::max<int64_t>(context - job_.rollout_tokens, 1);
  const int64_t running = std::clamp<int64_t>(layout.tokens / context, 1, options.max_running);
  const int64_t streams = job_.rollout_tokens > 0 ? std::clamp<int64_t>(answers, 1, running) : running;
  const int64_t chunk = std::min(options.step_tokens, layout.tokens);
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  std::vector<RepeatedWork> work = {
      {step(1, chunk, 0), real(answers * prompt) / real(job_.generations * chunk)},
      {step(streams, 1, (prompt + context) / 2), real(answers * job_.rollout_tokens) / real(streams)}};
  if (job_.rollout_tokens == 0) work.clear();
  return {at_rest - weights, backend_.resident_bytes() - at_rest, std::move(work)};
}

}  // namespace shoal::plan
