// What a machine says of itself.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/base/stopwatch.h"
#include "shoal/cluster/address.h"
#include "shoal/comm/link_speed.h"

namespace shoal::cluster {

// A machine's part in a job.
struct Duty {
  std::string leader;  // the id of the machine that started the job
  std::string task;    // "train org/model"
  int64_t first_layer = 0;
  int64_t end_layer = 0;
  std::map<std::string, LinkSpeed>
      links;                    // to the leader and the nodes that it exchanges tensors with, by id
  bool is_handed_over = false;  // before its node stops

  Json to_json() const;
  static Duty from_json(const Json& json);
  // "0-18", or "none"
  std::string layers() const;
};

// The trained state that a node holds of a job.
struct KeptState {
  static constexpr int64_t kInUse = -1;

  std::string job;
  int64_t step = kInUse;  // after which the job broke off
};

struct NodeStatus {
  std::string id;        // chosen by its user
  std::string instance;  // random, and new at each start
  std::string machine;   // equal for processes that share a kernel and a network
  int cores = 0;
  uint64_t memory = 0;             // the most that the process may use, what it uses now included
  std::vector<Address> addresses;  // at which it listens, but for loopback
  std::optional<Duty> duty;
  std::string device = "cpu";  // that it computes on, as --device names it; `memory` is an accelerator's own
  double load = 0;             // the share of its cores that it has used lately
  uint64_t used_bytes = 0;     // of its host's memory
  std::string news;            // what a leader has told it of a job in the last seconds, as JSON; or empty
  std::optional<KeptState> kept;

  Json to_json() const;
  static NodeStatus from_json(const Json& json);

  // This process, with a new instance. An empty `id` stands for the host's name. Throws InputError for an id
  // that could not be named in --layer-split.
  static NodeStatus of_this_process(const std::string& id, int cores);
};

// For NodeStatus::load and used_bytes.
class LoadMeter {
 public:
  // The load is since the last call that was at least half a second ago.
  void read_into(NodeStatus& status);

 private:
  Stopwatch since_;
  std::clock_t clock_ = std::clock();
  double busy_cores_ = 0;
};

// What is free plus what this process holds, or `limit` if that is less.
uint64_t usable_memory(std::optional<uint64_t> limit);

}  // namespace shoal::cluster
