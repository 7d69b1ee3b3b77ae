// Which machines do which part of a job.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "shoal/comm/link_speed.h"
#include "shoal/plan/layer_split.h"
#include "shoal/plan/machine.h"
#include "shoal/tensor/region.h"

namespace shoal::plan {

struct Candidate {
  std::string id;
  uint64_t memory = 0;  // 0 for a machine that has other work, and is not to be mentioned
  LinkSpeed link;       // from the first candidate, which leads the job and has none
  // To nodes before it, by their index. One that has not been timed is taken to cost nothing, so that an
  // arrangement is the best only once all its links_between_nodes() have been.
  std::map<size_t, LinkSpeed> node_links;
  Machine rates;
  int cores = 1;
};

// What one machine would do in a step.
struct Part {
  size_t machine = 0;
  Range layers;
  int64_t examples = 1;     // of a step; all of them for a stage
  int64_t micro_batch = 1;  // of a pass
  int64_t in_flight = 1;    // passes whose activations it holds at once
  bool has_replicas = false;
};

struct PartCost {
  double pass_seconds = 0;    // for one micro-batch
  double update_seconds = 0;  // once a step
  uint64_t peak_bytes = 0;
};

// A job, as far as placing it goes.
struct Workload {
  int64_t layers = 1;
  int64_t examples = 1;                      // in a step
  std::vector<int64_t> micro_batches = {1};  // to choose from
  bool has_backward = false;
  double bytes_between_stages = 0;  // for each example, one way
  double bytes_between_ends = 0;    // in a step, each way: the gradient of a tied token table
  // What a replica has to add up with the others in an average step. Without it there are no replicas.
  std::optional<double> bytes_between_replicas;
  std::function<PartCost(const Part&)> cost;
  // Slower than `cost`, which may be a tenth out.
  std::function<uint64_t(const Part&)> exact_peak_bytes;
  // Of a range of layers, with the table or the head. A node must fetch them before the first step.
  std::function<double(Range)> weight_bytes = [](Range) { return 0.0; };
  bool needs_whole_replicas = false;  // so that they cannot be pipelines
  double steps = 1;                   // that the job is expected to take
  double reluctance = 1;              // how much faster than other ways of doing the job this one must be
};

struct Arrangement {
  std::vector<Part> parts;  // stage by stage, and within each, replica by replica
  int64_t replicas = 1;
  std::vector<uint64_t> peak_bytes;
  std::vector<double> fetched_bytes, loading_seconds;  // if nothing is cached
  double seconds = 0;                                  // of a step
  bool fits = false;
  double fetching_seconds = 0;  // a step's share

  bool has_replicas() const { return replicas > 1; }
  int64_t stages() const { return std::ssize(parts) / replicas; }
};

struct ArrangementChoice {
  std::optional<Arrangement> chosen;
  std::string why;                     // some lines for the user; without a choice, what stands in the way
  bool is_held_back_by_memory = true;  // false if no machine would do more with more
  uint64_t bytes_alone = 0;            // without a choice: what one machine would need
};

struct Demands {
  static constexpr int64_t kSeveral = -1;  // the best number above 1
  static constexpr int64_t kEvery = -2;    // as many as there are machines for

  LayerSplit split;
  // If only one is given, the other is 1. Where that cannot be had, the fastest arrangement is chosen.
  int64_t stages = 0;
  int64_t replicas = 0;

  // As far as the counts are spelt out.
  bool are_met_by(const Arrangement& arrangement) const {
    return (stages <= 0 || stages == arrangement.stages()) &&
           (replicas <= 0 || replicas == arrangement.replicas);
  }
  int64_t least_machines() const { return std::max<int64_t>(stages, 1) * std::max<int64_t>(replicas, 1); }
};

// Those that carry tensors, each as (later, earlier) candidate.
std::set<std::pair<size_t, size_t>> links_between_nodes(const Arrangement& arrangement, const Workload& work);

// A manual split that names a missing machine is taken as `speed`. Throws InputError for one that does not
// add up to the model's layers.
ArrangementChoice choose_arrangement(const std::vector<Candidate>& machines, const Workload& work,
                                     const Demands& demands);

}  // namespace shoal::plan
