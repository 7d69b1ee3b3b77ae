// This process's way to the cluster: its key, and calls to nodes.
#pragma once

#include <future>
#include <vector>

#include "shoal/cluster/address.h"
#include "shoal/cluster/connection.h"
#include "shoal/cluster/key.h"
#include "shoal/comm/link_speed.h"

namespace shoal::cluster {

// Machines work together only if theirs are equal.
std::string cluster_version();

// The node will never accept this process: its key or its version is another.
class Refused : public InputError {
 public:
  using InputError::InputError;
};

struct Route {
  Address address;
  LinkSpeed speed;
};

class Network {
 public:
  // How long a node has to answer a call.
  static constexpr double kDialSeconds = 3;

  explicit Network(std::string_view secret);

  const ClusterKey& key() const { return key_; }
  const Rpc& rpc() const { return *rpc_; }

  // Dials a numeric address and says the greeting, whose "purpose" tells the node what is wanted.
  std::unique_ptr<Connection> call(const Address& address, Json greeting,
                                   double patience = kDialSeconds) const;

  // Of the addresses at which this instance of a node answers. Throws ConnectionLost if there is none.
  // A lone address is timed only if `needs_speed`. Several threads may call it at once.
  Route fastest_route(const std::vector<Address>& addresses, const std::string& instance,
                      bool needs_speed) const;

 private:
  ClusterKey key_;
  std::unique_ptr<Rpc> rpc_;
  mutable std::mutex timing_;
};

// A node's next answer. Throws Refused, or ConnectionLost, also for an answer that reports an "error".
Json answer_on(Connection& connection);

// Starts `task` for each item on a thread of its own. The items must outlive the results.
template <class Items, class Task>
auto start_each(Items& items, const Task& task) {
  std::vector<std::future<decltype(task(*items.begin()))>> results;
  results.reserve(items.size());
  for (auto& item : items)
    results.push_back(std::async(std::launch::async, [task, &item] { return task(item); }));
  return results;
}

}  // namespace shoal::cluster
