// The time and memory of arrangements, and the search for the fastest of each kind.
#pragma once

#include "shoal/plan/arrangement.h"

namespace shoal::plan {

// Indices of candidates.
using MachineOrder = std::vector<size_t>;

constexpr double kMuchSlower = 10;  // of links, whose timings are rough

// What choices are made by; infinite for one that does not fit. Predictions are not exact, so other machines
// must promise a clear gain: 10% for the first, 2% for each more.
double handicapped(const std::optional<Arrangement>& arrangement);
void keep_better(std::optional<Arrangement>& best, std::optional<Arrangement> other);

// A `count` above 0 fixes the number of machines. The searches give nothing if nothing fits.
class Arranger {
 public:
  Arranger(const std::vector<Candidate>& machines, const Workload& work) : machines_(machines), work_(work) {}

  MachineOrder everyone() const;
  // Machines that are given no layers are left out. Of the micro-batches, the fastest that fits.
  Arrangement stages_of(const MachineOrder& order, const std::vector<int64_t>& counts) const;
  Arrangement alone(size_t machine) const { return stages_of({machine}, {work_.layers}); }

  std::optional<Arrangement> best_pipeline(int64_t count) const;
  std::optional<Arrangement> best_replicas(int64_t count) const;
  std::optional<Arrangement> best_replicated_pipeline(int64_t stages, int64_t replicas) const;

 private:
  using Arrange = std::function<std::optional<Arrangement>(const MachineOrder&)>;

  std::array<MachineOrder, 3> rankings() const;
  std::optional<Arrangement> search(int64_t count, const Arrange& arrange) const;
  std::vector<MachineOrder> stage_orders(const MachineOrder& chosen) const;
  std::optional<Arrangement> split_over(const MachineOrder& order, int64_t replicas) const;
  std::vector<Part> parts_of(const MachineOrder& order, const std::vector<int64_t>& counts,
                             int64_t micro_batch) const;
  Part part_at(const MachineOrder& order, size_t place, int64_t replicas, Range layers,
               int64_t micro_batch) const;
  void share_examples(std::vector<Part>& parts, int64_t replicas) const;

  Arrangement assess(std::vector<Part> parts, int64_t replicas) const;
  void add_loading(Arrangement& arrangement) const;
  double sending(size_t from, size_t to, double bytes) const;
  double handing_on(const MachineOrder& order, size_t place, int64_t replicas, int64_t micro_batch) const;
  double replica_seconds(const std::vector<Part>& parts, int64_t replicas, size_t replica) const;
  double merging_seconds(std::span<const Part> stage) const;

  const std::vector<Candidate>& machines_;
  const Workload& work_;
};

}  // namespace shoal::plan
