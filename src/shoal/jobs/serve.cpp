#include "shoal/jobs/serve.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/elastic/cluster.h"

namespace shoal {
namespace {

constexpr std::chrono::milliseconds kWatchTick{10};
constexpr int64_t kTicksPerWatch = 100;

server::Options server_options(const Recipe& recipe, const cluster::Cluster* cluster) {
  const char* from_environment = std::getenv("SHOAL_API_KEY");
  std::string key = recipe.api_key.empty() && from_environment != nullptr ? from_environment : recipe.api_key;
  if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }))
    fail_input("the API key must be printable ASCII without spaces, or clients could not send it");
  std::function<std::string()> picture;
  if (cluster != nullptr) picture = [cluster] { return dump_json(cluster->picture()); };
  return {recipe.host,           static_cast<uint16_t>(recipe.port),
          std::move(key),        recipe.allow_anyone,
          recipe.client_timeout, picture};
}

RankSource with_own_cluster(RankSource ranks, const Recipe& recipe, Reporter& reporter) {
  if (recipe.cluster) ranks.cluster = std::make_shared<cluster::Cluster>(recipe, "serve", reporter);
  return ranks;
}

}  // namespace

ModelServer::ModelServer(const Recipe& recipe, Reporter& reporter, const RankSource& ranks)
    : ranks_(with_own_cluster(ranks, recipe, reporter)),
      server_(server_options(recipe, ranks_.cluster.get()), reporter),
      model_(recipe, reporter, ranks_) {}

void ModelServer::run(const std::atomic<bool>& stop) {
  if (ranks_.cluster) ranks_.cluster->stop_waiting_on(stop);
  std::atomic<bool> ends = false;
  const std::jthread watcher([&](const std::stop_token& is_over) {
    for (int64_t tick = 0; !is_over.stop_requested() && !ends; ++tick) {
      ends = stop || (tick % kTicksPerWatch == 0 && model_.weight_files().change());
      std::this_thread::sleep_for(kWatchTick);
    }
  });
  server_.run(model_.service(), ends);
  model_.weight_files().check();
}

}  // namespace shoal
