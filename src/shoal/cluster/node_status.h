// What a machine says of itself.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/cluster/address.h"
#include "shoal/comm/link_speed.h"

namespace shoal::cluster {

// A machine's part in a job.
struct Duty {
  std::string leader;  // the id of the machine that started the job
  std::string task;    // "train org/model"
  int64_t first_layer = 0;
  int64_t end_layer = 0;
  std::map<std::string, LinkSpeed> links;  // to the nodes that it exchanges tensors with, by their ids

  Json to_json() const;
  static Duty from_json(const Json& json);
  // "0-18", or "none"
  std::string layers() const;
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

  Json to_json() const;
  static NodeStatus from_json(const Json& json);

  // This process, with a new instance. An empty `id` stands for the host's name. Throws InputError for an id
  // that could not be named in --layer-split.
  static NodeStatus of_this_process(const std::string& id, int cores);
};

// What is free plus what this process holds, or `limit` if that is less.
uint64_t usable_memory(std::optional<uint64_t> limit);

}  // namespace shoal::cluster
