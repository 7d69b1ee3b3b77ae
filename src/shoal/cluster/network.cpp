#include "shoal/cluster/network.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>

#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"

namespace shoal::cluster {
namespace {

// Rises whenever what machines say to each other changes.
constexpr int kProtocol = 4;
constexpr double kNearRoundTrip = 0.005;

double time_echo(Connection& connection, size_t ballast) {
  const Stopwatch watch;
  if (ballast > 0) connection.post(Connection::kBallast, std::string(ballast, 0));
  connection.say({{"ask", "echo"}});
  answer_on(connection);
  return watch.seconds();
}

// The load grows until it takes long enough to time, so a slow link is not kept busy for long. Over a
// distance, TCP and HTTP/2 need many round trips to open their windows, so there it goes on while the rate
// still rises.
double time_transfers(Connection& connection, double round_trip) {
  constexpr size_t kMostBallast = 4 << 20;
  constexpr double kRising = 1.25;
  const bool is_far = round_trip > kNearRoundTrip;
  const double long_enough = std::max(0.04, is_far ? 4 * round_trip : 0);
  double best = 0;
  for (size_t bytes = 16 << 10;; bytes *= is_far && best > 0 ? 2 : 4) {
    const double seconds = std::max(time_echo(connection, bytes) - round_trip, 1e-6);
    const double rate = static_cast<double>(bytes) / seconds;
    if (bytes >= kMostBallast * (is_far ? 4 : 1)) return std::max(best, rate);
    if (seconds < long_enough) continue;
    if (!is_far || rate < kRising * best) return std::max(best, rate);
    best = rate;
  }
}

// Near links share this machine's interface, and take moments, so they take turns. Far ones are timed
// together.
LinkSpeed time_link(Connection& connection, std::mutex& turn) {
  double round_trip = INFINITY;
  for (int trial = 0; trial < 5; ++trial) round_trip = std::min(round_trip, time_echo(connection, 0));
  std::unique_lock lock(turn);
  // Others' transfers may have delayed the first echoes.
  round_trip = std::min(round_trip, time_echo(connection, 0));
  if (round_trip > kNearRoundTrip) lock.unlock();
  return {round_trip / 2, time_transfers(connection, round_trip)};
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
      const Route route{addresses[i], time_link(*calls[i], timing_)};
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
