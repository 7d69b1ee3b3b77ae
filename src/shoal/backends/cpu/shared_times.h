// How well work was divided among threads.
#pragma once

namespace shoal::cpu {

// Seconds, of jobs that had more than one task.
struct SharedTimes {
  double elapsed = 0;
  double work = 0;  // the processor time of all their tasks
  double span = 0;  // what would have elapsed if each thread had a core to itself
};

}  // namespace shoal::cpu
