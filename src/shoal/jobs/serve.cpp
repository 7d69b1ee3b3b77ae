#include "shoal/jobs/serve.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "shoal/base/error.h"
#include "shoal/base/system.h"
#include "shoal/jobs/deploy.h"

namespace shoal {
namespace {

constexpr std::chrono::milliseconds kWatchTick{10};
constexpr int64_t kTicksPerWatch = 100;

server::Options server_options(const Recipe& recipe, const Deployment& deployment) {
  std::string key = recipe.api_key.empty() ? environment_variable("SHOAL_API_KEY") : recipe.api_key;
  if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }))
    fail_input("the API key must be printable ASCII without spaces, or clients could not send it");
  return {recipe.host,           static_cast<uint16_t>(recipe.port),
          std::move(key),        recipe.allow_anyone,
          recipe.client_timeout, [&deployment] { return deployment.status(); }};
}

}  // namespace

ModelServer::ModelServer(const Recipe& recipe, Reporter& reporter,
                         const std::shared_ptr<Deployment>& deployment)
    : deployment_(deploy(recipe, "serve", reporter, deployment)),
      server_(server_options(recipe, *deployment_), reporter),
      model_(recipe, reporter, deployment_) {}

void ModelServer::run(const std::atomic<bool>& stop) {
  deployment_->stop_waiting_on(stop);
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
