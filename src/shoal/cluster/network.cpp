#include "shoal/cluster/network.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>

#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"

namespace shoal::cluster {
namespace {

// Rises whenever what machines say to each other changes.
constexpr int kProtocol = 3;

double time_echo(Connection& connection, size_t ballast) {
  const Stopwatch watch;
  if (ballast > 0) connection.send(Connection::kBallast, std::string(ballast, 0));
  connection.say({{"ask", "echo"}});
  answer_on(connection);
  return watch.seconds();
}

// The load grows until it takes long enough to time, so a slow link is not kept busy for long.
LinkSpeed time_link(Connection& connection) {
  constexpr size_t kMostBallast = 4 << 20;
  constexpr double kLongEnough = 0.04;
  double round_trip = INFINITY;
  for (int trial = 0; trial < 5; ++trial) round_trip = std::min(round_trip, time_echo(connection, 0));
  for (size_t bytes = 16 << 10;; bytes *= 4) {
    const double seconds = std::max(time_echo(connection, bytes) - round_trip, 1e-6);
    if (seconds >= kLongEnough || bytes >= kMostBallast)
      return {round_trip / 2, static_cast<double>(bytes) / seconds};
  }
}

}  // namespace

std::string cluster_version() { return fmt::format("{} (protocol {})", SHOAL_VERSION, kProtocol); }

Network::Network(std::string_view secret) : key_(secret), rpc_(open_rpc(key_.tls_identity())) {
  // Otherwise malloc raises this threshold, and each connection's threads keep the largest messages they had.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  // Nor should each of those threads keep a heap of its own.
  ::mallopt(M_ARENA_MAX, 1);
}

std::unique_ptr<Connection> Network::call(const Address& address, Json greeting, double patience) const {
  auto connection = std::make_unique<Connection>(rpc_->dial(address.text()), patience);
  greeting["version"] = cluster_version();
  connection->say(greeting);
  return connection;
}

Route Network::fastest_route(const std::vector<Address>& addresses, const std::string& instance,
                             bool needs_speed) const {
  // All are dialled at once, so that dead ones cost one wait between them, and timed one at a time.
  std::vector<std::unique_ptr<Connection>> calls;
  calls.reserve(addresses.size());
  for (const Address& address : addresses) calls.push_back(call(address, {{"purpose", "survey"}}));
  std::optional<Route> best;
  std::string why = "it has no address that others can use";
  for (size_t i = 0; i < calls.size(); ++i) {
    try {
      if (answer_on(*calls[i]).at("instance") != instance)
        throw ConnectionLost("another node is at its address");
      if (calls.size() == 1 && !needs_speed) return {addresses[i]};
      const Route route{addresses[i], time_link(*calls[i])};
      constexpr double kTypicalBytes = 256 << 10;
      if (!best || route.speed.seconds_for(kTypicalBytes) < best->speed.seconds_for(kTypicalBytes))
        best = route;
    } catch (const Error& error) {
      why = error.what();
    }
  }
  if (!best) throw ConnectionLost(why);
  return *best;
}

Json answer_on(Connection& connection) {
  Json answer;
  try {
    answer = connection.hear();
  } catch (const ConnectionLost& lost) {
    if (lost.what() == Connection::kWrongKey) throw Refused(lost.what());
    throw;
  }
  if (answer.contains("version")) {
    throw Refused(fmt::format("it runs shoal {}, and this is {}", answer["version"].get<std::string>(),
                              cluster_version()));
  }
  if (answer.contains("error")) throw ConnectionLost(answer["error"].get<std::string>());
  return answer;
}

}  // namespace shoal::cluster
