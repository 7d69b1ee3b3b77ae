// Noticing that a job's steps have become slower than they were.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace shoal::cluster {

class SlowdownWatch {
 public:
  // For a new placement.
  void forget_pace();

  // As Deployment::note_step. Gives how many times as long steps take, once they have taken over twice as
  // long for ten seconds. Each such answer doubles that wait, as the cause may be one that no placement
  // escapes.
  std::optional<double> note_step(uint64_t kind, double size, double seconds);

 private:
  std::map<uint64_t, std::vector<double>> first_paces_;  // by kind, in seconds for each unit of size
  int64_t slow_steps_ = 0;
  double slow_seconds_ = 0;
  double usual_seconds_ = 0;  // that those steps should have taken
  double patience_ = 10;
};

}  // namespace shoal::cluster
