// Rehearsing every range of layers would take minutes. So each kind of stage is rehearsed with one layer and
// with all, and what lies between is interpolated.
#include "shoal/plan/placement.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "shoal/plan/inference.h"
#include "shoal/plan/step_time.h"

namespace shoal::plan {

// What tells stages apart: where a range starts matters only at the ends.
struct Stage {
  bool is_first = true;
  bool is_last = true;
  int64_t layers = 0;
  int64_t micro_batch = 1;
  int64_t in_flight = 1;
  bool has_replicas = false;

  auto operator<=>(const Stage&) const = default;
};

struct RehearsedStage {
  std::function<PartCost(const Machine&)> cost_on;
  int64_t tokens = 0;  // of a pass of inference
};

namespace {

// gRPC's code, threads and buffers, and a slice of weights on its way.
constexpr uint64_t kTransportBytes = 20'000'000;

// In which rank 0, or else rank 1, is a stage of `count` layers. The other layers go to the far end, and the
// stages between have none: they only keep its passes in flight.
Layout layout_around(bool is_first, int64_t later_stages, int64_t count, int64_t layers, int64_t replicas) {
  std::vector<int64_t> stages((is_first ? 1 : 2) + later_stages);
  stages[is_first ? stages.size() - 1 : 0] = layers - count;
  stages[is_first ? 0 : 1] = count;
  return {Mesh::parse(fmt::format("pipeline={},data={}", stages.size(), replicas), 0), stages,
          std::vector<double>(replicas, 1)};
}

// For a job of unknown length.
constexpr int64_t kUsualSteps = 1000;

// The arrangement adds the links' time.
Link free_link(const Work& /*work*/) { return {.rate = INFINITY}; }

// The cost model's figures are a CPU's. A device holds no narrower weights than it computes with, and scales
// as whole words; it pads its passes, and its compiler keeps more than a tape does. Its host has the rest.
uint64_t bytes_on_device(const MemoryUse& memory, const JobShape& job) {
  constexpr double kActivations = 2;
  const bool widens = job.settings.precision == DType::f32 && !job.model.quantized && !job.model.types;
  const uint64_t weights = memory.weights + (widens ? memory.mapped : 0);
  const bool is_quantized = job.model.quantized || job.model.types;
  // A matrix is widened, or its gradient computed, whole.
  const uint64_t scratch = sizeof(float) * job.model.config.weights().largest;
  return weights + (is_quantized ? weights / 8 : 0) + memory.gradients + memory.optimizer + memory.cache +
         static_cast<uint64_t>(kActivations * static_cast<double>(memory.activations)) + scratch;
}

RehearsedStage training_stage(JobShape job, const Stage& stage, int rank) {
  const int64_t replicas = job.layout.mesh.size_along({"data"});
  job.layout.has_replicas_apart = stage.has_replicas && job.settings.sync_every > 0;
  job.settings.micro_batch = stage.micro_batch;
  job.batch_size =
      (job.batch_size + stage.micro_batch - 1) / stage.micro_batch * stage.micro_batch * replicas;
  MemoryUse memory = training_memory(job, rank);
  // A tensor that is saved through the leader is copied into a message.
  const ModelConfig& config = job.model.config;
  const int64_t largest =
      (stage.is_first || stage.is_last ? config.weights() : config.layers.back().weights).largest;
  if (job.adapter.empty()) memory.writing = std::max<uint64_t>(memory.writing, 2 * sizeof(float) * largest);
  return {[work = training_work(job, rank), peak = memory.peak(),
           on_device = bytes_on_device(memory, job)](const Machine& machine) {
    const RankStep step = rank_step(work, 0, machine, free_link);
    return PartCost{step.pass_seconds,
                    step.whole.seconds - step.pass_seconds * static_cast<double>(work.passes),
                    machine.is_device ? on_device : peak};
  }};
}

RehearsedStage inference_stage(const JobShape& job, ServingStep ServingCost::* aim, int rank) {
  const ServingCost cost = serving_cost(job, rank);
  const MemoryUse scoring = job.frozen || job.answers ? scoring_memory(job, rank) : MemoryUse();
  const MemoryUse& memory = scoring.peak() > cost.memory.peak() ? scoring : cost.memory;
  return {[work = (cost.*aim).work, peak = memory.peak(),
           on_device = bytes_on_device(memory, job)](const Machine& machine) {
            return PartCost{totals_of(work, machine, free_link).seconds, 0,
                            machine.is_device ? on_device : peak};
          },
          (cost.*aim).tokens};
}

}  // namespace

// Of one way.
class JobWays::Costs {
 public:
  explicit Costs(JobShape job, ServingStep ServingCost::* aim = nullptr)
      : job_(std::move(job)), aim_(aim), layers_(std::ssize(job_.model.config.layers)) {}

  const JobShape& job() const { return job_; }
  int64_t pass_tokens() { return rehearsed({.layers = layers_}).tokens; }

  Stage stage_of(const Part& part) const {
    const bool is_first = part.layers.first == 0;
    const bool is_last = part.layers.end() == layers_;
    if (job_.kind != JobKind::train) return {is_first, is_last, part.layers.count};
    return {is_first, is_last, part.layers.count, part.micro_batch, part.in_flight, part.has_replicas};
  }

  PartCost of(Stage stage, const Machine& machine) {
    const int64_t count = std::exchange(stage.layers, layers_);
    const PartCost all = rehearsed(stage).cost_on(machine);
    if (count == layers_) return all;
    stage.layers = 1;
    const PartCost one = rehearsed(stage).cost_on(machine);
    const double way = static_cast<double>(count - 1) / static_cast<double>(layers_ - 1);
    return {std::lerp(one.pass_seconds, all.pass_seconds, way),
            std::lerp(one.update_seconds, all.update_seconds, way),
            static_cast<uint64_t>(
                std::lerp(static_cast<double>(one.peak_bytes), static_cast<double>(all.peak_bytes), way))};
  }

 private:
  const RehearsedStage& rehearsed(const Stage& stage) {
    if (const auto known = rehearsed_.find(stage); known != rehearsed_.end()) return known->second;
    JobShape job = job_;
    job.layout = layout_around(stage.is_first, stage.is_last ? 0 : std::max<int64_t>(stage.in_flight - 1, 1),
                               stage.layers, layers_, stage.has_replicas ? 2 : 1);
    job.layout.schedule = job_.layout.schedule;
    job.adapter_bytes = job.adapter_bytes * job.layout.stage_layers.size() * stage.layers / layers_;
    const int rank = stage.is_first ? 0 : 1;
    return rehearsed_[stage] = job.kind == JobKind::train ? training_stage(job, stage, rank)
                                                          : inference_stage(job, aim_, rank);
  }

  JobShape job_;
  ServingStep ServingCost::* aim_;
  int64_t layers_;
  std::map<Stage, RehearsedStage> rehearsed_;
};

JobWays::JobWays(JobShape job, OpenChoices open, Aim aim) : job_(std::move(job)) {
  job_.threads = 1;  // workloads() adds each machine's others
  outline_.layers = std::ssize(job_.model.config.layers);
  outline_.weight_bytes = job_.model.stored_bytes();
  if (job_.frozen && !job_.frozen->outline.shares_base)
    outline_.weight_bytes += job_.frozen->model.stored_bytes();
  outline_.steps = kUsualSteps;
  if (job_.kind == JobKind::train) {
    add_training_ways(open);
  } else {
    add_inference_ways(aim);
  }
}

void JobWays::add_training_ways(OpenChoices open) {
  const ModelConfig& config = job_.model.config;
  const TrainerSettings& settings = job_.settings;
  const bool trains_all = job_.adapter.empty();
  Model model(config);
  if (!trains_all) declare_adapter(model.parameters(), job_.adapter);
  double trained = 0;
  for (const Parameter& parameter : trains_all ? model.parameters().base : model.parameters().adapters)
    trained += static_cast<double>(element_count(parameter.shape));
  const auto width_bytes = static_cast<double>(config.width * sizeof(float));
  outline_.examples = job_.batch_size;
  outline_.has_backward = true;
  outline_.bytes_between_stages =
      token_bytes_between_stages(model) * static_cast<double>(job_.examples.typical);
  if (config.tied && trains_all)
    outline_.bytes_between_ends = width_bytes * static_cast<double>(config.vocabulary);
  outline_.bytes_between_replicas =
      settings.sync_every > 0 ? trained / static_cast<double>(settings.sync_every) : trained * sizeof(float);
  if (settings.last_step > 0) outline_.steps = static_cast<double>(settings.last_step);
  if (!open.micro_batch) outline_.micro_batches = {std::min(settings.micro_batch, job_.batch_size)};
  const int64_t fastest = open.micro_batch ? fastest_micro_batch(job_) : 1;
  for (const int64_t size : {(fastest + 3) / 4, fastest}) {
    if (size > outline_.micro_batches.back()) outline_.micro_batches.push_back(size);
  }
  for (const ActivationRules& keeping : keeping_ladder(settings.keeping, open, config)) {
    JobShape way = job_;
    way.settings.keeping = keeping;
    ways_.push_back(std::make_shared<Costs>(way));
  }
}

void JobWays::add_inference_ways(Aim aim) {
  constexpr int64_t kManyPasses = 16;
  const bool scores = job_.kind == JobKind::evaluate;
  SchedulerOptions& options = job_.scheduler;
  const int64_t answering = options.cache_tokens;
  // Scoring keeps no cache, and is planned as the reading of a prompt that fills one.
  if (scores) {
    options.cache_tokens = options.step_tokens =
        std::max(job_.examples.longest * job_.settings.micro_batch, options.step_tokens);
    if (job_.answers) options.cache_tokens = std::max(options.cache_tokens, answering);
  }
  const auto step = scores                   ? &ServingCost::prefill
                    : aim == Aim::one_stream ? &ServingCost::one_stream
                                             : &ServingCost::full_batch;
  const int64_t fixed = std::max(options.cache_tokens, options.context);
  for (const int64_t most : {16 * kLeastUsefulCache, 4 * kLeastUsefulCache, kLeastUsefulCache}) {
    JobShape way = job_;
    way.scheduler.cache_tokens =
        fixed > 0 ? fixed : std::min(longest_context(job_.model.config, options), most);
    if (ways_.empty() || ways_.back()->job().scheduler.cache_tokens != way.scheduler.cache_tokens)
      ways_.push_back(std::make_shared<Costs>(way, step));
  }
  if (step != &ServingCost::one_stream) outline_.examples = kManyPasses;
  outline_.bytes_between_stages = static_cast<double>(ways_.front()->pass_tokens()) *
                                  token_bytes_between_stages(Model(job_.model.config));
  if (scores || aim == Aim::full_batch_with_replicas) outline_.bytes_between_replicas = 0;
}

std::vector<Workload> JobWays::workloads(const std::vector<Candidate>& machines) const {
  std::vector<Workload> workloads(ways_.size(), outline_);
  for (size_t way = 0; way < ways_.size(); ++way) {
    // A shorter context is a last resort.
    workloads[way].reluctance = std::pow(job_.kind == JobKind::train ? 1.05 : 1e3, way);
    // The search asks for each of these many times.
    workloads[way].cost = [machines, costs = ways_[way],
                           known = std::map<std::pair<size_t, Stage>, PartCost>()](const Part& part) mutable {
      const Stage stage = costs->stage_of(part);
      const auto [entry, is_new] = known.try_emplace({part.machine, stage});
      if (!is_new) return entry->second;
      const Candidate& machine = machines[part.machine];
      entry->second = costs->of(stage, machine.rates.for_precision(costs->job().settings.precision));
      if (!machine.rates.is_device)
        entry->second.peak_bytes += kTransportBytes + thread_bytes(machine.cores - 1);
      return entry->second;
    };
  }
  return workloads;
}

JobShape JobWays::placed(const ClusterPlacement& placement, const std::vector<Candidate>& machines) const {
  JobShape job = ways_[placement.way]->job();
  job.settings.micro_batch = placement.arrangements.front().parts.front().micro_batch;
  if (job.kind != JobKind::serve || job_.scheduler.cache_tokens > 0) return job;
  int64_t tokens = INT64_MAX;
  for (const Arrangement& arrangement : placement.arrangements) {
    for (size_t place = 0; place < arrangement.parts.size(); ++place) {
      const Part& part = arrangement.parts[place];
      const uint64_t memory = machines[part.machine].memory;
      // Half, since a step's own memory grows with the context too.
      const uint64_t spare = (memory - std::min(memory, arrangement.peak_bytes[place])) / 2;
      const ModelConfig stage = stage_config(job.model.config, part.layers);
      const uint64_t bytes = cache_layout(stage, job.scheduler).bytes() + spare;
      tokens = std::min(tokens, cache_tokens_within(bytes, stage, job.scheduler));
    }
  }
  job.scheduler.cache_tokens = tokens;
  return job;
}

int64_t JobWays::step_tokens(const ClusterPlacement& placement) const {
  return outline_.examples *
         (job_.kind == JobKind::train ? job_.examples.typical : ways_[placement.way]->pass_tokens());
}

Layout layout_of(const Arrangement& arrangement) {
  Layout result;
  std::vector<int> ranks;
  int nodes = 0;
  for (const Part& part : arrangement.parts) {
    ranks.push_back(part.machine == 0 ? 0 : ++nodes);
    if (part.has_replicas) result.batch_shares.push_back(static_cast<double>(part.examples));
    if (!part.has_replicas || ranks.size() == 1) result.stage_layers.push_back(part.layers.count);
  }
  const auto replicas = std::max<int64_t>(std::ssize(result.batch_shares), 1);
  const Mesh shape = Mesh::parse(fmt::format("pipeline={},data={}", result.stage_layers.size(), replicas), 0);
  result.mesh = Mesh(shape.sizes(), shape.names(), std::move(ranks));
  return result;
}

ClusterPlacement fastest_way(const std::vector<Candidate>& machines, const std::vector<Workload>& ways,
                             const Demands& demands) {
  ClusterPlacement placement;
  double best = INFINITY;
  for (size_t way = 0; way < ways.size(); ++way) {
    ArrangementChoice choice = choose_arrangement(machines, ways[way], demands);
    const bool fits = choice.chosen && choice.chosen->fits;
    const double seconds = fits ? choice.chosen->seconds * ways[way].reluctance : INFINITY;
    if (placement.fits && seconds >= best) continue;
    best = seconds;
    placement = {way, {}, fits, std::move(choice.why), choice.bytes_alone};
    if (choice.chosen) placement.arrangements = {*choice.chosen};
    if (fits && !choice.is_held_back_by_memory) break;
  }
  return placement;
}

ClusterPlacement with_prefill_apart(const std::vector<Candidate>& machines, const std::vector<Workload>& ways,
                                    const std::vector<std::string>& prefill_ids) {
  ClusterPlacement placement;
  for (size_t way = 0; way < ways.size() && !placement.fits; ++way) {
    placement = {.way = way, .why = "prefill apart from decoding"};
    for (const bool prefills : {false, true}) {
      std::vector<Candidate> side = machines;
      for (Candidate& candidate : side) {
        if ((std::ranges::count(prefill_ids, candidate.id) > 0) != prefills) candidate.memory = 0;
      }
      const ArrangementChoice choice = choose_arrangement(side, ways[way], {});
      if (choice.chosen) placement.arrangements.push_back(*choice.chosen);
      placement.why += fmt::format("\n{}: {}", prefills ? "Prefill" : "Decoding", choice.why);
    }
    placement.fits = placement.arrangements.size() == 2;
  }
  if (!placement.fits) placement.arrangements.clear();
  return placement;
}

}  // namespace shoal::plan
