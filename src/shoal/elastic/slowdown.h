// Noticing that a job's steps have become slower than they were.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace shoal::cluster {

class SlowdownWatch {
 public:
  // For a new placement.
  void forget_pace();

  // As Deployment::note_step. Gives how many times as long steps take, once those of ten seconds have
  // together taken over twice as long. Each such answer doubles that wait, as the cause may be one that no
  // placement escapes.
  std::optional<double> note_step(uint64_t kind, double size, double seconds);

 private:
  // In seconds for each unit of size.
  struct Pace {
    std::vector<double> first;
    double usual = INFINITY;
  };
  struct Time {
    double taken = 0;
    double usual = 0;
  };

  std::map<uint64_t, Pace> paces_;  // by kind
  Time window_, worst_step_;
  double patience_ = 10;
};

}  // namespace shoal::cluster
