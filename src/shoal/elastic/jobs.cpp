#include "shoal/elastic/jobs.h"

#include "shoal/base/json.h"
#include "shoal/elastic/workloads.h"
#include "shoal/infer/split_runner.h"

namespace shoal::cluster {
namespace {

// For use in a handler: returns if the job should be tried again, and otherwise throws.
void go_on_after(const Error& error, const Cluster& cluster, const Recipe& recipe) {
  if (!cluster.has_lost() || dynamic_cast<const InputError*>(&error) != nullptr) throw;
  if (std::ranges::count(recipe.data, "-") > 0)
    fail("{}, and standard input cannot be read again", error.what());
}

RankSource source_of(const Assembly& assembly, size_t arrangement, std::optional<int64_t> cache_tokens = {}) {
  return {.recruit = [links = assembly.links[arrangement], layout = assembly.plan.layout(arrangement),
                      cache_tokens](JobSetup& setup) {
    setup.layout = layout;
    setup.recipe.cache_tokens = cache_tokens;
    return links;
  }};
}

// Whoever names a mesh, or has a file of requests, wants them all done soon rather than one of them.
ForwardWays serving_ways(const Recipe& recipe, const plan::ServingShape& job) {
  const bool is_batch = !recipe.mesh.empty() || !recipe.data.empty();
  return {job, is_batch ? ForwardWays::Aim::full_batch : ForwardWays::Aim::one_stream,
          recipe.mesh.find("data") != std::string::npos};
}

class ClusterRunners {
 public:
  ClusterRunners(std::shared_ptr<Cluster> cluster, plan::ServingShape job, JobSetup setup, JobWeights weights)
      : cluster_(std::move(cluster)),
        job_(std::move(job)),
        setup_(std::move(setup)),
        weights_(std::move(weights)),
        first_(start()) {
    // Requests have been promised this context, so every later group must have room for it.
    setup_.recipe.context = job_.scheduler.context = longest_context(job_.model.config, options_);
  }

  const SchedulerOptions& options() const { return options_; }
  bool is_outdated() const { return cluster_->has_lost() || cluster_->has_better(); }

  std::unique_ptr<StepRunner> make(const RankLost* lost) {
    if (first_) return std::move(first_);
    // What made this machine fail would do so again, so its requests are given up first.
    if (lost != nullptr && !cluster_->has_lost() && !std::exchange(has_given_up_, true))
      throw RankLost(*lost);
    has_given_up_ = false;
    return start();
  }

 private:
  std::unique_ptr<StepRunner> start() {
    const ForwardWays ways = serving_ways(setup_.recipe, job_);
    for (;;) {
      const Assembly assembly = cluster_->assemble(ways);
      try {
        std::vector<std::unique_ptr<StepRunner>> runners;
        for (size_t side = 0; side < assembly.links.size(); ++side) {
          const ServingRanks ranks =
              start_serving_ranks(setup_, job_.model.config, weights_,
                                  source_of(assembly, side, ways.cache_tokens(assembly.plan)));
          options_ = ranks.options;
          runners.push_back(ranks.runners.make(nullptr));
        }
        if (runners.size() == 1) return std::move(runners[0]);
        return make_split_runner(std::move(runners[1]), std::move(runners[0]));
      } catch (const Error& error) {
        go_on_after(error, *cluster_, {});
      }
    }
  }

  std::shared_ptr<Cluster> cluster_;
  plan::ServingShape job_;
  JobSetup setup_;
  JobWeights weights_;
  SchedulerOptions options_;
  bool has_given_up_ = false;
  std::unique_ptr<StepRunner> first_;
};

Json cluster_plan_json(const ClusterPlan& plan, int64_t step_tokens) {
  Json machines = Json::array();
  uint64_t peak = 0;
  for (const plan::Arrangement& arrangement : plan.arrangements) {
    for (size_t place = 0; place < arrangement.parts.size(); ++place) {
      const plan::Part& part = arrangement.parts[place];
      Json machine = describe_member(plan.machines[part.machine]);
      machine["layers"] = Json::array({part.layers.first, part.layers.end() - 1});
      machine["peak_bytes"] = arrangement.peak_bytes[place];
      if (part.has_replicas) machine["examples"] = part.examples;
      machines.push_back(machine);
      peak = std::max(peak, arrangement.peak_bytes[place]);
    }
  }
  const bool is_placed = !plan.arrangements.empty();
  return {{"peak_bytes", is_placed ? peak : plan.bytes_alone},
          {"fits", plan.fits},
          {"tokens_per_second",
           is_placed ? static_cast<double>(step_tokens) / plan.arrangements.front().seconds : 0},
          {"ranks", machines.size()},
          {"mesh", is_placed ? Json(plan.layout(0).mesh.to_string()) : Json()},
          {"nodes", machines},
          {"placement", plan.why}};
}

}  // namespace

void train_on(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
              const std::function<bool(const RankSource&)>& attempt) {
  Cluster cluster(recipe, "train", reporter);
  cluster.stop_waiting_on(stop);
  std::shared_ptr<Links> links;
  RankSource source{.recruit = [&](JobSetup& /*setup*/) { return std::exchange(links, nullptr); }};
  source.arrange = [&](const Recipe& /*settled*/, plan::TrainingShape& job) {
    const TrainingWays ways(recipe, job);
    const Assembly assembly = cluster.assemble(ways);
    ways.apply(assembly.plan, job);
    links = assembly.links.front();
  };
  if (std::ranges::count(recipe.data, "-") == 0) source.has_better = [&] { return cluster.has_better(); };
  for (;;) {
    try {
      if (attempt(source) || stop) return;
    } catch (const Error& error) {
      if (stop && (cluster.has_lost() || dynamic_cast<const WaitStopped*>(&error) != nullptr))
        throw WaitStopped(error.what());
      go_on_after(error, cluster, recipe);
    }
    links.reset();
  }
}

void evaluate_on(const Recipe& recipe, plan::ServingShape job, int64_t seq_len, Reporter& reporter,
                 const std::function<void(const RankSource&)>& attempt) {
  // Scoring keeps no cache, and is planned as the reading of a prompt that fills one.
  job.scheduler.cache_tokens = job.scheduler.step_tokens =
      std::max(seq_len * recipe.micro_batch.value_or(1), job.scheduler.step_tokens);
  const ForwardWays ways(job, ForwardWays::Aim::scoring, true);
  for (Cluster cluster(recipe, "eval", reporter);;) {
    const RankSource source = source_of(cluster.assemble(ways), 0);
    try {
      attempt(source);
      return;
    } catch (const Error& error) {
      go_on_after(error, cluster, recipe);
    }
  }
}

ServingRanks serve_on(std::shared_ptr<Cluster> cluster, const plan::ServingShape& job, const JobSetup& setup,
                      const JobWeights& weights) {
  const auto runners = std::make_shared<ClusterRunners>(std::move(cluster), job, setup, weights);
  return {{[runners](const RankLost* lost) { return runners->make(lost); },
           [runners] { return runners->is_outdated(); }},
          runners->options()};
}

Json plan_training_on(const Recipe& recipe, const plan::TrainingShape& job, Reporter& reporter) {
  return cluster_plan_json(Cluster(recipe, "plan", reporter).first_plan(TrainingWays(recipe, job)),
                           job.batch_size * job.examples.typical);
}

Json plan_serving_on(const Recipe& recipe, const plan::ServingShape& job, Reporter& reporter) {
  const ForwardWays ways = serving_ways(recipe, job);
  const ClusterPlan plan = Cluster(recipe, "plan", reporter).first_plan(ways);
  return cluster_plan_json(plan, ways.step_tokens(plan));
}

}  // namespace shoal::cluster
