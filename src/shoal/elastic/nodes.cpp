#include "shoal/elastic/nodes.h"

#include "shoal/base/json.h"
#include "shoal/cluster/node.h"
#include "shoal/elastic/machines.h"
#include "shoal/elastic/node_work.h"

namespace shoal::cluster {

void lend_machine(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
                  const std::function<void(const std::string&, const std::string&)>& on_ready) {
  const NodeOptions options = node_options(recipe, reporter);
  const Network network(find_cluster_secret(recipe.key_file, reporter));
  Node node(network, options, reporter);
  on_ready(node.id(), node.address().text());
  node.run(stop);
}

Json list_nodes(const Recipe& recipe, Reporter& reporter) {
  const PeerList peers = peers_of(recipe);
  const Network network(find_cluster_secret(recipe.key_file, reporter));
  Roster roster(network, peers, {});
  const Attendance attendance = wait_for_nodes(
      [&] { return roster.look(); }, peers.is_given(), recipe.peer_wait.value_or(10),
      [&](const Attendance& seen) { return !peers.is_given() || seen.absentees.empty(); }, reporter);
  if (attendance.members.empty() && !attendance.absentees.empty()) {
    const Absentee& first = attendance.absentees.front();
    if (first.is_refusal) fail_input("every node that was found has another key or version");
    fail("no node answers at {}: {}", first.address, first.why);
  }
  Json listing = {{"nodes", Json::array()}, {"absent", Json::array()}};
  for (const Member& member : attendance.members) listing["nodes"].push_back(describe_member(member));
  for (const Absentee& absentee : attendance.absentees)
    listing["absent"].push_back({{"address", absentee.address}, {"why", absentee.why}});
  return listing;
}

}  // namespace shoal::cluster
