#include "shoal/fit/machines.h"

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/memory.h"
#include "shoal/plan/calibration.h"
#include "shoal/recipe/recipe_file.h"

namespace shoal {
namespace {

constexpr int kMostRanksOnFewCores = 16;
constexpr plan::Link kLoopback{1e9, 200e-6, false};
constexpr plan::Link kTenGigabits{1.1e9, 100e-6};

}  // namespace

plan::Budget budget_of(const Recipe& recipe, const RankSupply& ranks) {
  if (!recipe.memory.empty()) return {.of_ranks = {parse_size(recipe.memory, "--memory")}, .is_given = true};
  // Other hosts are taken to be like this one.
  return {{available_memory() / std::max(ranks.count / ranks.hosts, 1) + resident_memory()},
          ranks.count == 0};
}

Machines described_machines(const Recipe& recipe, const Path& file) {
  Machines machines{plan::Topology::from_json(read_toml_object(file, "topology"), file.string()),
                    budget_of(recipe), static_cast<int>(recipe.threads.value_or(16))};
  if (!recipe.memory.empty()) return machines;
  machines.budget = {};
  for (const plan::Hosts& hosts : machines.topology.hosts)
    machines.budget.of_ranks.insert(machines.budget.of_ranks.end(), hosts.count * hosts.ranks, hosts.memory);
  return machines;
}

Machines local_machines(const Recipe& recipe, int ranks, Reporter& reporter, bool calibrate) {
  const int all_threads = threads_of(recipe);
  plan::Budget budget = budget_of(recipe);
  if (ranks > std::max(all_threads, kMostRanksOnFewCores)) {
    const plan::Machine machine = plan::calibrated_machine(all_threads, reporter, calibrate);
    budget.is_pooled = false;
    return {{fmt::format("{} machines like this one, on a 10 Gb/s network", ranks),
             {{ranks, 1, machine, budget.of(0), kTenGigabits, kTenGigabits}}},
            budget,
            all_threads};
  }
  const int threads = std::max(all_threads / ranks, 1);
  const double cores_each = static_cast<double>(cpu::usable_cores()) / ranks;
  const double share = std::min(1.0, cores_each / std::min(threads, cpu::usable_cores()));
  const plan::Machine machine = plan::calibrated_machine(threads, reporter, calibrate).scaled(share);
  const plan::Link link = plan::link_in_memory(machine);
  return {{fmt::format("this machine, {} thread{}{}", threads, threads == 1 ? "" : "s",
                       ranks == 1 ? "" : " for each rank"),
           {{1, ranks, machine, budget.of(0), link, link}}},
          budget,
          threads};
}

plan::MeshChoice choose_mesh_here(const Recipe& recipe, plan::JobShape job, plan::OpenChoices open,
                                  const RankSupply& launched, Reporter& reporter) {
  if (launched.count > 0) {
    job.threads = launched.threads > 0 ? launched.threads : threads_of(recipe);
    const plan::Budget budget = budget_of(recipe, launched);
    const int64_t hosts = launched.count % launched.hosts == 0 ? launched.hosts : launched.count;
    const plan::Hosts like_this{hosts,
                                launched.count / hosts,
                                plan::calibrated_machine(job.threads, reporter),
                                budget.of(0),
                                kLoopback,
                                kTenGigabits};
    return plan::choose_mesh(job, open, budget, {"the launched ranks", {like_this}});
  }
  // Rates are not known well enough for a smaller gain to be worth more ranks' memory.
  constexpr double kLeastGain = 1.1;
  std::optional<plan::MeshChoice> best;
  const int threads = threads_of(recipe);
  for (int ranks = 1; threads % ranks == 0 && ranks <= kMostRanksOnFewCores; ranks *= 2) {
    const Machines machines = local_machines(recipe, ranks, reporter);
    job.threads = machines.threads;
    plan::MeshChoice choice = plan::choose_mesh(job, open, machines.budget, machines.topology);
    if (!best ||
        (choice.fit.fits() && (!best->fit.fits() || choice.time.seconds * kLeastGain < best->time.seconds)))
      best = std::move(choice);
  }
  return *best;
}

}  // namespace shoal
