#include "shoal/elastic/nodes.h"

#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/cluster/blob_cache.h"
#include "shoal/cluster/node.h"
#include "shoal/elastic/machines.h"
#include "shoal/loading/hub_fetcher.h"
#include "shoal/loading/model_description.h"
#include "shoal/runtime/follower.h"
#include "shoal/runtime/weight_transfer.h"

namespace shoal::cluster {

void lend_machine(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
                  const std::function<void(const std::string&, const std::string&)>& on_ready) {
  NodeOptions options{recipe.node_id,
                      Address::parse(recipe.listen, "--listen"),
                      !peers_of(recipe).is_given(),
                      threads_of(recipe),
                      recipe.device,
                      memory_gauge(recipe)};
  if (uses_xla(recipe) && xla_platform(recipe.device).devices > 1)
    reporter.warn("a node drives one device; start one for each, as CUDA_VISIBLE_DEVICES allows");
  const Network network(find_cluster_secret(recipe.key_file, reporter));
  const Path folder = weight_cache_folder();
  const BlobCache cache(real_file_system(), folder);
  const uint64_t cache_bytes = parse_size(recipe.cache_size, "--cache-size");
  options.measure = [&recipe, memory = options.memory] { return measure_figures(recipe, memory()); };
  options.follow = [&](const std::shared_ptr<Links>& links) {
    const auto spare_memory = [limit = uses_xla(recipe) ? std::nullopt : memory_limit_of(recipe)] {
      const uint64_t usable = limit.value_or(UINT64_MAX);
      return std::min(available_memory(), usable - std::min(usable, resident_memory()));
    };
    cache.trim(cache_bytes);
    HubSettings settings = HubSettings::from_environment();
    settings.should_stop = [&] {
      links->check();
      return false;
    };
    HubFetcher hub(std::move(settings), reporter, RemoteRepo::Need::optional);
    follow(links, {.threads = threads_of(recipe),
                   .reader = caching_reader(links, cache, hub, reporter),
                   .offload_folder = folder,
                   .spare_memory = spare_memory,
                   .reporter = &reporter});
  };
  Node node(network, std::move(options), reporter);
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
