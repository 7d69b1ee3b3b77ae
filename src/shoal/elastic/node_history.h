// What a job has learnt of its nodes from their failures.
#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include "shoal/cluster/roster.h"

namespace shoal::cluster {

// Nodes are known by their instances. Any thread may call it.
class NodeHistory {
 public:
  // A node that keeps being lost is rested for longer each time. One that ran out of memory is taken to have
  // less than `planned_bytes`.
  void note_loss(const NodeStatus& node, uint64_t planned_bytes, const std::string& message);
  void note_leaving(const std::string& instance);
  // Of a step of the job's.
  void note_success();

  // One that was merely out of reach need not rest if it `is_needed`.
  bool is_resting(const std::string& instance, bool is_needed) const;
  // Whether its process may have lived through its last loss, as a sleeping machine's does.
  bool may_have_paused(const std::string& instance) const;
  uint64_t proven_memory(const NodeStatus& node) const;
  // How it last failed of its own accord, if it has done so at least so many times since the last step.
  std::string own_failure(const std::string& instance, int times = 1) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    int losses = 0;  // in quick succession
    int own_failures = 0;
    bool has_left = false;
    bool is_own = false;  // the last loss was its own failure
    std::string message;
    Clock::time_point rests_until;
    uint64_t memory = UINT64_MAX;
  };

  Entry entry_of(const std::string& instance) const;

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace shoal::cluster
