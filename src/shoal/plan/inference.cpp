#include "shoal/plan/inference.h"

#include "shoal/plan/companions.h"

namespace shoal::plan {

MemoryUse scoring_memory(const JobShape& job, int rank) {
  const DType precision = job.settings.precision;
  ShapeBackend backend(Expected{.target_share = job.examples.target_share});
  Model model(job.model.config);
  if (!job.adapter.empty()) declare_adapter(model.parameters(), job.adapter);
  ModelShard shard(backend, model, job.layout, rank);
  shard.load(shape_reader(model, job.model), {precision, false, job.model.quantized}, {precision});
  Companions companions(job, backend, shard);
  const uint64_t weights = backend.live_bytes();
  const Companions::Decoding decoding = companions.decode(0);
  backend.expect({.target_share = job.examples.target_share});
  Tape tape(backend, Tape::Mode::forward_only);
  Pass pass{tape, shard.upload({}, job.scored_tokens), precision};
  PassLoss loss({companions.teacher()}, shard, pass);
  if (const std::optional<Var> stream = shard.forward(pass)) loss(*stream);
  return {.weights = weights,
          .activations = std::max(backend.resident_bytes() - weights, decoding.step_bytes),
          .cache = decoding.cache_bytes,
          .program = program_bytes(job.model, model) + thread_bytes(job.threads),
          .mapped = backend.mapped_bytes()};
}

ServingCost serving_cost(const JobShape& job, int rank) {
  const SchedulerOptions& options = job.scheduler;
  ShapeBackend backend(Expected{});
  Model model(job.model.config);
  ModelShard shard(backend, model, job.layout, rank);
  shard.load(shape_reader(model, job.model), {options.precision, false, job.model.quantized}, {});
  const uint64_t weights = backend.live_bytes();
  const KvLayout layout = cache_layout(model.config(), options);
  ShardDecoder decoder(shard, {options.precision, layout, job.kv_shard});
  const uint64_t at_rest = backend.live_bytes();

  const Draw draw;
  const auto step = [&](int64_t sequences, int64_t each, int64_t cached) {
    const std::vector<int32_t> tokens(each);
    const PageLists own_pages(layout.groups.size(), std::vector<int32_t>(layout.pages_for(cached + each)));
    backend.expect({.example_tokens = static_cast<double>(each),
                    .cached_tokens = static_cast<double>(cached),
                    .narrows_products = job.narrows_products});
    backend.take_work();
    decoder.step(std::vector<SequenceStep>(sequences, {.tokens = tokens, .pages = own_pages, .draw = &draw}));
    return ServingStep{sequences * each, backend.take_work()};
  };
  const int64_t context = longest_context(model.config(), options);
  const int64_t prompt = std::clamp<int64_t>(context / 2, 1, kPlannedPromptTokens);
  const int64_t streams = std::clamp<int64_t>(layout.tokens / layout.page_size / layout.pages_for(prompt + 1),
                                              1, options.max_running);
  const int64_t pools = pools_of_replica(job.layout.mesh, job.kv_shard);
  ServingCost cost{{}, step(1, prompt, 0), step(1, 1, prompt), step(streams * pools, 1, prompt)};
  // The largest step is the end of the longest prompt.
  const int64_t chunk = std::min(options.step_tokens, layout.tokens);
  step(1, chunk, std::max<int64_t>(context - chunk, 0));
  cost.memory = {.weights = weights + job.adapter_bytes / job.layout.stage_layers.size() +
                            (rank == 0 ? job.draft_bytes : 0),
                 .activations = backend.resident_bytes() - at_rest,
                 .cache = at_rest - weights,
                 .requests = rank == 0 ? job.request_bytes : 0,
                 .program = program_bytes(job.model, model) + thread_bytes(job.threads),
                 .mapped = backend.mapped_bytes()};
  return cost;
}

RankKinds serving_kinds(const JobShape& job) {
  const std::vector<int>& ranks = job.layout.mesh.ranks();
  const auto each = static_cast<ptrdiff_t>(ranks.size() / job.layout.stage_layers.size());
  RankKinds kinds;
  for (auto first = ranks.begin(); first != ranks.end(); first += each)
    kinds.emplace_back(first, first + each);
  return kinds;
}

}  // namespace shoal::plan
