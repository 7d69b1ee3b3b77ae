// Finding nodes with no configuration. A seeker broadcasts a signed question on every interface, and each
// node announces itself in a signed answer. That repeats the question's random number, so an old answer is
// of no use later and clocks need not agree. It holds an address and nothing else.
#pragma once

#include <thread>
#include <vector>

#include "shoal/cluster/address.h"
#include "shoal/cluster/key.h"

namespace shoal::cluster {

// Answers seekers for as long as it lives. A node on loopback is announced only to its own machine.
class Announcer {
 public:
  // `listening` is numeric. Throws Error if the UDP port cannot be had.
  Announcer(const ClusterKey& key, const Address& listening);

 private:
  std::jthread thread_;
};

struct Sightings {
  std::vector<Address> nodes;          // a node is seen once on each network that it shares with us
  std::vector<std::string> strangers;  // hosts with a node that has another key
};

// Takes about half a second.
Sightings seek_nodes(const ClusterKey& key);

}  // namespace shoal::cluster
