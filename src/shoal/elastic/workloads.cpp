// Rehearsing every range of layers would take minutes. So each kind of stage is rehearsed with one layer and
// with all, and what lies between is interpolated.
#include "shoal/elastic/workloads.h"

#include <cmath>

#include "shoal/plan/fitting.h"
#include "shoal/plan/step_time.h"

namespace shoal::cluster {

using plan::Arrangement, plan::Part, plan::PartCost, plan::Workload;

namespace {

// gRPC's code, threads and buffers, and a slice of weights on its way.
constexpr uint64_t kTransportBytes = 20'000'000;

// `cost_with` is asked only for one layer and for all.
PartCost interpolated(int64_t count, int64_t layers, const std::function<PartCost(int64_t)>& cost_with) {
  const PartCost all = cost_with(layers);
  if (count == layers) return all;
  const PartCost one = cost_with(1);
  const double way = static_cast<double>(count - 1) / static_cast<double>(layers - 1);
  return {std::lerp(one.pass_seconds, all.pass_seconds, way),
          std::lerp(one.update_seconds, all.update_seconds, way),
          static_cast<uint64_t>(
              std::lerp(static_cast<double>(one.peak_bytes), static_cast<double>(all.peak_bytes), way))};
}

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

double stored_bytes(const plan::ModelSpec& model) {
  return static_cast<double>(model.config.weights().all * size_of(model.stored));
}

// The arrangement adds the links' time.
plan::Link free_link(const Work& /*work*/) { return {.rate = INFINITY}; }

template <class Costs>
std::vector<Workload> workloads_of(const Workload& outline, const std::vector<std::shared_ptr<Costs>>& ways,
                                   const std::vector<Member>& machines, double reluctance) {
  std::vector<plan::Machine> rates;
  std::vector<uint64_t> extra_bytes;
  for (const Member& member : machines) {
    rates.push_back(rates_of(member));
    extra_bytes.push_back(kTransportBytes + plan::thread_bytes(member.status.cores - 1));
  }
  std::vector<Workload> workloads(ways.size(), outline);
  for (size_t way = 0; way < ways.size(); ++way) {
    workloads[way].reluctance = std::pow(reluctance, way);
    // The search asks for each of these many times, and where a range starts matters only at the ends.
    using Key = std::tuple<size_t, int64_t, bool, bool, int64_t, int64_t, bool>;
    workloads[way].cost = [=, costs = ways[way], layers = outline.layers,
                           known = std::map<Key, PartCost>()](const Part& part) mutable {
      const bool is_first = part.layers.first == 0;
      const bool is_last = part.layers.end() == layers;
      const auto [entry, is_new] = known.try_emplace({part.machine, part.layers.count, is_first, is_last,
                                                      part.micro_batch, part.in_flight, part.has_replicas});
      if (!is_new) return entry->second;
      entry->second = costs->of(part, is_first, is_last, rates[part.machine]);
      entry->second.peak_bytes += extra_bytes[part.machine];
      return entry->second;
    };
  }
  return workloads;
}

}  // namespace

class TrainingWays::Costs {
 public:
  explicit Costs(plan::TrainingShape job)
      : job_(std::move(job)), layers_(std::ssize(job_.model.config.layers)) {}

  const ActivationRules& keeping() const { return job_.settings.keeping; }

  PartCost of(const Part& part, bool is_first, bool is_last, const plan::Machine& machine) {
    return interpolated(part.layers.count, layers_, [&](int64_t count) {
      const Rehearsed& stage = rehearsed(part, is_first, is_last, count);
      const plan::RankStep step = plan::rank_step(stage.work, 0, machine, free_link);
      return PartCost{step.pass_seconds,
                      step.whole.seconds - step.pass_seconds * static_cast<double>(stage.work.passes),
                      stage.peak_bytes};
    });
  }

 private:
  struct Rehearsed {
    plan::StepWork work;
    uint64_t peak_bytes = 0;
  };

  const Rehearsed& rehearsed(const Part& part, bool is_first, bool is_last, int64_t count) {
    const auto [entry, is_new] = rehearsed_.try_emplace(
        {is_first, is_last, count, part.micro_batch, part.in_flight, part.has_replicas});
    if (!is_new) return entry->second;
    plan::TrainingShape job = job_;
    const int rank = is_first ? 0 : 1;
    const int64_t replicas = part.has_replicas ? 2 : 1;
    job.layout = layout_around(is_first, is_last ? 0 : std::max<int64_t>(part.in_flight - 1, 1), count,
                               layers_, replicas);
    job.layout.schedule = job_.layout.schedule;
    job.layout.has_replicas_apart = part.has_replicas && job.settings.sync_every > 0;
    job.settings.micro_batch = part.micro_batch;
    job.batch_size = (job.batch_size + part.micro_batch - 1) / part.micro_batch * part.micro_batch * replicas;
    plan::MemoryUse memory = plan::training_memory(job, rank);
    // A tensor that is saved through the leader is copied into a message.
    const ModelConfig& config = job.model.config;
    const int64_t largest = (is_first || is_last ? config.weights() : config.layers.back().weights).largest;
    if (job.adapter.empty()) memory.writing = std::max<uint64_t>(memory.writing, 2 * sizeof(float) * largest);
    return entry->second = {plan::training_work(job, rank), memory.peak()};
  }

  plan::TrainingShape job_;
  int64_t layers_;
  std::map<std::tuple<bool, bool, int64_t, int64_t, int64_t, bool>, Rehearsed> rehearsed_;
};

TrainingWays::TrainingWays(const Recipe& asked, const plan::TrainingShape& job) {
  const ModelConfig& config = job.model.config;
  Model model(config);
  if (!job.adapter.empty()) declare_adapter(model.parameters(), job.adapter);
  double trained = 0;
  for (const Parameter& parameter :
       job.adapter.empty() ? model.parameters().base : model.parameters().adapters)
    trained += static_cast<double>(element_count(parameter.shape));
  const auto width_bytes = static_cast<double>(config.width * sizeof(float));
  outline_ = {.layers = std::ssize(config.layers),
              .examples = job.batch_size,
              .micro_batches = {std::min(asked.micro_batch.value_or(1), job.batch_size)},
              .has_backward = true,
              .bytes_between_stages = width_bytes * static_cast<double>(job.examples.typical),
              .bytes_between_ends = config.tied && job.adapter.empty()
                                        ? width_bytes * static_cast<double>(config.vocabulary)
                                        : 0,
              .bytes_between_replicas = asked.sync_every > 0 ? trained / static_cast<double>(asked.sync_every)
                                                             : trained * sizeof(float)};
  outline_.weight_bytes = stored_bytes(job.model);
  outline_.steps = static_cast<double>(job.settings.last_step > 0 ? job.settings.last_step : kUsualSteps);
  plan::TrainingShape alone = job;
  alone.layout = settled_layout({}, config);
  const int64_t fastest = asked.micro_batch ? 1 : plan::fastest_micro_batch(alone);
  for (const int64_t size : {(fastest + 3) / 4, fastest}) {
    if (size > outline_.micro_batches.back()) outline_.micro_batches.push_back(size);
  }
  const plan::OpenChoices open{false, asked.recompute.empty(), asked.offload.empty()};
  for (const ActivationRules& keeping :
       plan::keeping_ladder({asked.recompute, asked.offload}, open, config)) {
    alone.layout.schedule = job.layout.schedule;
    alone.threads = 1;
    alone.settings.keeping = keeping;
    ways_.push_back(std::make_shared<Costs>(alone));
  }
}

std::vector<Workload> TrainingWays::operator()(const std::vector<Member>& machines) const {
  return workloads_of(outline_, ways_, machines, 1.05);
}

void TrainingWays::apply(const ClusterPlan& plan, plan::TrainingShape& job) const {
  const Arrangement& arrangement = plan.arrangements.front();
  const PipelineSchedule schedule = job.layout.schedule;
  job.layout = plan.layout(0);
  job.layout.schedule = schedule;
  job.layout.has_replicas_apart = arrangement.has_replicas() && job.settings.sync_every > 0;
  job.settings.micro_batch = arrangement.parts.front().micro_batch;
  job.settings.keeping = ways_[plan.way]->keeping();
}

class ForwardWays::Costs {
 public:
  Costs(plan::ServingShape job, Aim aim)
      : job_(std::move(job)), aim_(aim), layers_(std::ssize(job_.model.config.layers)) {}

  int64_t cache_tokens() const { return job_.scheduler.cache_tokens; }
  int64_t step_tokens() { return rehearsed(true, true, layers_).step.tokens; }

  PartCost of(const Part& part, bool is_first, bool is_last, const plan::Machine& machine) {
    return interpolated(part.layers.count, layers_, [&](int64_t count) {
      const Rehearsed& stage = rehearsed(is_first, is_last, count);
      return PartCost{plan::totals_of(stage.step.work, machine, free_link).seconds, 0, stage.peak_bytes};
    });
  }

 private:
  struct Rehearsed {
    plan::ServingStep step;
    uint64_t peak_bytes = 0;
  };

  const Rehearsed& rehearsed(bool is_first, bool is_last, int64_t count) {
    const auto [entry, is_new] = rehearsed_.try_emplace({is_first, is_last, count});
    if (!is_new) return entry->second;
    plan::ServingShape job = job_;
    job.layout = layout_around(is_first, is_last ? 0 : 1, count, layers_, 1);
    job.adapter_bytes = job.adapter_bytes * job.layout.stage_layers.size() * count / layers_;
    job.threads = 1;
    const int rank = is_first ? 0 : 1;
    const plan::ServingCost cost = plan::serving_cost(job, {{UINT64_MAX}});
    const plan::ServingStage& stage = cost.stages[rank];
    return entry->second = {aim_ == Aim::one_stream   ? stage.one_stream
                            : aim_ == Aim::full_batch ? stage.full_batch
                                                      : stage.prefill,
                            cost.fit.memory[rank].peak()};
  }

  plan::ServingShape job_;
  Aim aim_;
  int64_t layers_;
  std::map<std::tuple<bool, bool, int64_t>, Rehearsed> rehearsed_;
};

ForwardWays::ForwardWays(const plan::ServingShape& job, Aim aim, bool allows_replicas) : job_(job) {
  constexpr int64_t kManyPasses = 16;
  const ModelConfig& config = job.model.config;
  const int64_t context = longest_context(config, job.scheduler);
  std::vector<int64_t> sizes = {std::max(job.scheduler.cache_tokens, job.scheduler.context)};
  if (sizes.front() == 0)
    sizes = {std::min<int64_t>(context, 4096), std::min<int64_t>(context, 1024),
             std::min<int64_t>(context, 256)};
  for (const int64_t size : sizes) {
    if (!ways_.empty() && ways_.back()->cache_tokens() == size) continue;
    plan::ServingShape way = job;
    way.scheduler.cache_tokens = size;
    ways_.push_back(std::make_shared<Costs>(way, aim));
  }
  outline_ = {.layers = std::ssize(config.layers),
              .examples = aim == Aim::one_stream ? 1 : kManyPasses,
              .bytes_between_stages =
                  static_cast<double>(ways_.front()->step_tokens() * config.width * sizeof(float))};
  outline_.weight_bytes = stored_bytes(job.model);
  outline_.steps = kUsualSteps;
  if (allows_replicas) outline_.bytes_between_replicas = 0;
}

// A shorter context is a last resort.
std::vector<Workload> ForwardWays::operator()(const std::vector<Member>& machines) const {
  return workloads_of(outline_, ways_, machines, 1e3);
}

int64_t ForwardWays::cache_tokens(const ClusterPlan& plan) const {
  const int64_t least = ways_[plan.way]->cache_tokens();
  if (job_.scheduler.cache_tokens > 0) return least;
  SchedulerOptions options = job_.scheduler;
  options.cache_tokens = least;
  int64_t tokens = INT64_MAX;
  for (const Arrangement& arrangement : plan.arrangements) {
    for (size_t place = 0; place < arrangement.parts.size(); ++place) {
      const Part& part = arrangement.parts[place];
      const uint64_t memory = plan.machines[part.machine].status.memory;
      // Half, since a step's own memory grows with the context too.
      const uint64_t spare = (memory - std::min(memory, arrangement.peak_bytes[place])) / 2;
      ModelConfig stage = job_.model.config;
      const auto first = job_.model.config.layers.begin() + part.layers.first;
      stage.layers.assign(first, first + part.layers.count);
      tokens = std::min(tokens, cache_tokens_within(cache_layout(stage, options).bytes() + spare, stage, options));
    }
  }
  return tokens;
}

int64_t ForwardWays::step_tokens(const ClusterPlan& plan) const {
  return outline_.examples * ways_[plan.way]->step_tokens();
}

}  // namespace shoal::cluster
