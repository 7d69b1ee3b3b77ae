// As each of two launched processes: the speed of their link, as JSON from rank 0. Takes --trusted-network.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <span>

#include "shoal/comm/launch/process_links.h"

namespace shoal {
namespace {

// The size in which collectives send, and enough of them to keep the link busy.
constexpr size_t kMessageBytes = size_t{1} << 20;
constexpr int kMessagesInFlight = 4;
constexpr int kMessages = 512;
constexpr int kTrips = 2000;
constexpr int kRepeats = 5;

template <class Work>
double least_seconds(const Work& work) {
  std::chrono::duration<double> least = std::chrono::hours(1);
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
  }
  return least.count();
}

void measure(ProcessLinks& links) {
  const int other = 1 - links.rank();
  const double streaming = least_seconds([&] {
    for (int i = 0; i < kMessages + kMessagesInFlight; ++i) {
      if (i < kMessages) links.send(other, Channel::compute, Message(kMessageBytes, 'x'));
      if (i >= kMessagesInFlight) links.receive(other, Channel::compute);
    }
  });
  const double bouncing = least_seconds([&] {
    for (int i = 0; i < kTrips; ++i) {
      if (links.rank() == 0) links.send(other, Channel::compute, "ping");
      links.receive(other, Channel::compute);
      if (links.rank() != 0) links.send(other, Channel::compute, "pong");
    }
  });
  if (links.rank() != 0) {
    links.wait_for_ending(60);
    return;
  }
  fmt::print("{{\"bytes_per_second\": {}, \"round_trip_seconds\": {}}}\n",
             kMessages * kMessageBytes / streaming, bouncing / kTrips);
}

}  // namespace
}  // namespace shoal

int main(int count, char** words) try {
  std::signal(SIGPIPE, SIG_IGN);
  const std::optional<shoal::LaunchEnvironment> launch = shoal::read_launch_environment();
  if (!launch || launch->size != 2) shoal::fail("this is for `scripts/bench transports` to start");
  const bool trusts = std::ranges::count(std::span(words, count), std::string_view("--trusted-network")) > 0;
  shoal::measure(
      *shoal::link_processes(*launch, {{shoal::environment_variable("SHOAL_CLUSTER_KEY")}, trusts}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
