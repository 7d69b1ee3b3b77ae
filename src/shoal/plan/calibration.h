// Measuring this machine.
#pragma once

#include "shoal/backends/xla/xla_backend.h"
#include "shoal/base/reporter.h"
#include "shoal/plan/machine.h"

namespace shoal::plan {

// Times real operations on the cpu backend, by the clock on the wall, so that other load and throttling
// show. Takes about half a second and 100 MB, or more with over four threads. With less than that, the rate
// of memory may be a cache's.
Machine measure_machine(int threads, uint64_t most_bytes = UINT64_MAX);

// One of XLA's devices, with probes that take up to `most_bytes` of it. Compiling them takes some seconds,
// once.
Machine measure_device(XlaOptions options, uint64_t most_bytes = UINT64_MAX);

// As measure_machine, but kept for a week in $XDG_CACHE_HOME/shoal/calibration for each host, instruction set
// and number of threads. A measurement that had to share its cores is used but not kept.
Machine calibrated_machine(int threads, Reporter& reporter, bool afresh = false);

}  // namespace shoal::plan
