#include "shoal/plan/cost.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace shoal::plan {
namespace {

// Making an operation, handing it to the threads and waiting for the last of them.
constexpr double kSecondsPerOperation = 4e-6;

// Arithmetic and memory overlap, though not perfectly.
double computing_seconds(const Work& work, const Machine& machine) {
  return kSecondsPerOperation +
         std::hypot(work.effort / machine.rate_of(work.unit), work.bytes / machine.memory_rate);
}

}  // namespace

uint64_t thread_bytes(int threads) { return (uint64_t{4} << 20) * threads; }

Totals Totals::plus(const Totals& other, double factor) const {
  return {operations + factor * other.operations, sent_bytes + factor * other.sent_bytes,
          file_bytes + factor * other.file_bytes, seconds + factor * other.seconds,
          waiting + factor * other.waiting};
}

Totals totals_of(const std::vector<Work>& work, const Machine& machine, const LinkOf& link_of) {
  Totals totals;
  double lane_free = 0;
  std::map<uint64_t, double> ends;
  const auto wait_until = [&](double time) {
    totals.waiting += std::max(0.0, time - totals.seconds);
    totals.seconds = std::max(totals.seconds, time);
  };
  for (const Work& entry : work) {
    if (entry.lane == Work::Lane::wait) {
      wait_until(ends[entry.ticket]);
      continue;
    }
    totals = totals.plus(
        {entry.operations, entry.sent_bytes, entry.file_bytes, computing_seconds(entry, machine)});
    const Link link = entry.rounds > 0 ? link_of(entry) : Link{1};
    const double moving =
        entry.file_bytes / machine.disk_rate + entry.sent_bytes / link.rate + entry.rounds * link.latency;
    if (entry.lane == Work::Lane::background && link.overlaps) {
      ends[entry.ticket] = lane_free = std::max(lane_free, totals.seconds) + moving;
    } else {
      wait_until(totals.seconds + moving);
    }
  }
  return totals;
}

}  // namespace shoal::plan
