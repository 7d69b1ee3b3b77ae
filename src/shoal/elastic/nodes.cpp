#include "shoal/elastic/nodes.h"

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/cluster/blob_cache.h"
#include "shoal/cluster/node.h"
#include "shoal/cluster/own_nodes.h"
#include "shoal/elastic/machines.h"
#include "shoal/elastic/node_work.h"

namespace shoal::cluster {
namespace {

// Returns the stored key if that is what ended the run, by no longer being `secret`.
std::optional<std::string> run_on_stored_key(Node& node, const std::string& secret,
                                             const std::atomic<bool>& stop) {
  constexpr auto kStopPoll = std::chrono::milliseconds(50);
  constexpr int kPollsBetweenReads = 10;
  std::optional<std::string> next;
  std::atomic<bool> should_end = false;
  std::jthread watcher([&](const std::stop_token& is_over) {
    for (int64_t poll = 0; !stop && !next && !is_over.stop_requested(); ++poll) {
      std::this_thread::sleep_for(kStopPoll);
      if (poll % kPollsBetweenReads != 0) continue;
      if (std::optional<std::string> stored = stored_secret(); stored != secret) next = std::move(stored);
    }
    should_end = true;
  });
  node.run(should_end);
  watcher = {};
  return stop ? std::nullopt : next;
}

bool would_collide(const Address& asked, const Address& taken) {
  return asked.port == taken.port &&
         (asked.is_wildcard() || taken.is_wildcard() || std::ranges::count(asked.resolved(), taken) > 0);
}

// That of a running node, unless this command has its own.
uint64_t cache_limit(const Recipe& recipe) {
  const uint64_t own = parse_size(recipe.cache_size, "--cache-size");
  const std::vector<OwnNode> nodes = own_nodes(node_notes_folder());
  const bool is_given =
      recipe.cache_size != Recipe().cache_size || std::ranges::count(recipe.origins.typed, "cache_size") > 0;
  return is_given || nodes.empty() ? own : std::ranges::min(nodes, {}, &OwnNode::cache_bytes).cache_bytes;
}

}  // namespace

void lend_machine(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
                  const std::function<void(const std::string&, const std::string&)>& on_ready) {
  NodeOptions options = node_options(recipe, reporter);
  const KeySource source = key_source(recipe.key_file);
  std::optional<std::string> secret = find_cluster_secret(recipe.key_file, reporter);
  for (bool is_first = true; secret; is_first = false) {
    const Network network(*secret);
    Node node(network, options, reporter);
    options.listen = node.address();  // so that a port which was chosen stays
    const NodeNote note(node_notes_folder(),
                        {node.address().text(), network.key().fingerprint(),
                         source == KeySource::file ? absolute(recipe.key_file).string() : "",
                         source == KeySource::variable, parse_size(recipe.cache_size, "--cache-size")});
    if (is_first) {
      on_ready(node.id(), node.address().text());
    } else {
      reporter.info("The stored cluster key has changed; this node now has the new one.");
      warn_if_weak(*secret, reporter);
    }
    if (source != KeySource::stored) {
      node.run(stop);
      return;
    }
    secret = run_on_stored_key(node, *secret, stop);
  }
}

void check_node_settings(const Recipe& recipe, const std::string& secret, Reporter& reporter) {
  const NodeOptions options = node_options(recipe, reporter);
  NodeStatus::of_this_process(options.id, options.cores);
  const Network needs_grpc(secret);
}

std::optional<std::string> node_with_stored_key(const Recipe& recipe) {
  const Address asked = Address::parse(recipe.listen, "--listen");
  for (const OwnNode& node : own_nodes(node_notes_folder())) {
    if (!would_collide(asked, Address::parse(node.address, "a running node"))) continue;
    if (node.follows_stored_key() ||
        ClusterKey(stored_secret().value_or("")).fingerprint() == node.key_fingerprint) {
      return node.address;
    }
    fail_input("the node that runs at {} keeps the key that it has from {}.\nStop it, and run: shoal node",
               node.address, node.has_key_from_variable ? kKeyVariable : "--key-file");
  }
  return std::nullopt;
}

Json describe_cache(const Recipe& recipe) {
  const Path folder = weight_cache_folder();
  const CacheContents contents = cache_contents(folder);
  const auto or_null = [](std::optional<double> seconds) { return seconds ? Json(*seconds) : Json(); };
  return {{"folder", folder.string()},
          {"bytes", contents.bytes},
          {"limit_bytes", cache_limit(recipe)},
          {"files", contents.files},
          {"oldest_seconds", or_null(contents.oldest_seconds)},
          {"newest_seconds", or_null(contents.newest_seconds)}};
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
