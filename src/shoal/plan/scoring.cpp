#include "shoal/plan/scoring.h"

namespace shoal::plan {
namespace {

MemoryUse scoring_memory(const TrainingShape& job, int64_t tokens, int rank) {
  const DType precision = job.settings.precision;
  ShapeBackend backend(Expected{.target_share = job.examples.target_share});
  Model model(job.model.config);
  if (!job.adapter.empty()) declare_adapter(model.parameters(), job.adapter);
  ModelShard shard(backend, model, job.layout, rank);
  shard.load(shape_reader(model, job.model.stored), {precision, false, job.model.quantized}, {precision});
  const uint64_t weights = backend.live_bytes();
  Tape tape(backend, Tape::Mode::forward_only);
  Pass pass{tape, shard.upload({}, tokens), precision};
  if (const std::optional<Var> stream = shard.forward(pass)) shard.loss(pass, *stream);
  return {.weights = weights,
          .activations = backend.resident_bytes() - weights,
          .program = program_bytes(job.model, model) + thread_bytes(job.threads),
          .mapped = backend.mapped_bytes()};
}

}  // namespace

Fit scoring_fit(const TrainingShape& job, int64_t tokens, const Budget& budget) {
  Fit fit{.kinds = kinds_of_ranks(job)};
  for (const std::vector<int>& kind : fit.kinds)
    fit.memory.push_back(scoring_memory(job, tokens, kind.front()));
  fit.weigh(budget, job.layout.mesh, job.threads);
  return fit;
}

}  // namespace shoal::plan
