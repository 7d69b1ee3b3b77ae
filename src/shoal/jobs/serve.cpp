#include "shoal/jobs/serve.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <sstream>
#include <thread>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/base/system.h"
#include "shoal/jobs/deploy.h"

namespace shoal {
namespace {

constexpr std::chrono::milliseconds kWatchTick{10};
constexpr int64_t kTicksPerWatch = 100;

std::vector<std::string> api_keys(const Recipe& recipe) {
  const std::string given = recipe.api_key.empty() ? environment_variable("SHOAL_API_KEY") : recipe.api_key;
  std::istringstream words(given);
  std::vector<std::string> keys(std::istream_iterator<std::string>(words), {});
  if (keys.empty() != given.empty() ||
      !std::ranges::all_of(given, [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; }))
    fail_input("an API key must be printable ASCII, or clients could not send it; spaces stand between keys");
  return keys;
}

// As browsers send them.
std::vector<std::string> allowed_origins(const Recipe& recipe) {
  std::vector<std::string> origins;
  for (const std::string& given : recipe.allow_origin) {
    std::string& origin = origins.emplace_back(ascii_lower(given));
    if (origin.ends_with('/')) origin.pop_back();
    if (origin.ends_with(origin.starts_with("https:") ? ":443" : ":80")) origin.resize(origin.rfind(':'));
    const size_t scheme = origin.find("://");
    if (origin != "*" &&
        (scheme == std::string::npos || origin.find_first_of("/*", scheme + 3) != std::string::npos))
      fail_input(
          "--allow-origin {}: give a scheme, a host and any port, as in http://localhost:3000, or * alone",
          given);
  }
  return origins;
}

std::vector<std::string> allowed_hosts(const Recipe& recipe) {
  std::vector<std::string> hosts;
  for (const std::string& given : recipe.allow_host) {
    if (given.find_first_of(":/*") != std::string::npos)
      fail_input("--allow-host {}: give a whole name without a scheme or a port, as in host.docker.internal",
                 given);
    hosts.push_back(ascii_lower(given));
  }
  return hosts;
}

server::Options server_options(const Recipe& recipe, const Deployment& deployment) {
  return {.host = recipe.host,
          .port = static_cast<uint16_t>(recipe.port),
          .api_keys = api_keys(recipe),
          .allow_anyone = recipe.allow_anyone,
          .origins = allowed_origins(recipe),
          .hosts = allowed_hosts(recipe),
          .client_timeout = recipe.client_timeout,
          .cluster = [&deployment] { return deployment.status(); },
          .outage = [&deployment] { return deployment.outage(); }};
}

}  // namespace

ModelServer::ModelServer(const Recipe& recipe, Reporter& reporter,
                         const std::shared_ptr<Deployment>& deployment)
    : deployment_(deploy(recipe, "serve", reporter, deployment)),
      server_(server_options(recipe, *deployment_), reporter),
      model_(recipe, ServedModel::Use::clients, reporter, deployment_) {}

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
