// Prometheus' text format. Every name gets the prefix "shoal_".
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace shoal {
struct SchedulerStats;
}  // namespace shoal

namespace shoal::serving {

std::string metric_head(std::string_view name, std::string_view type, std::string_view help);
std::string gauge(std::string_view name, std::string_view help, int64_t value);
std::string engine_metrics(const SchedulerStats& stats);

// A histogram of seconds, usable from many threads at once.
class Latencies {
 public:
  void add(double seconds);
  std::string metric(std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0};

  mutable std::mutex mutex_;
  std::array<int64_t, kBounds.size()> at_most_{};
  int64_t count_ = 0;
  double sum_ = 0;
};

}  // namespace shoal::serving
