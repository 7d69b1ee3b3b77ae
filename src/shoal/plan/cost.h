// What a rank's part of a job takes. The one cost model: the real step is run on the shape backend, which
// gives memory and work whatever the machine, and rates then turn the work into time.
#pragma once

#include <algorithm>
#include <functional>

#include "shoal/plan/machine.h"

namespace shoal::plan {

// Bytes of resident memory at the peak.
struct MemoryUse {
  uint64_t weights = 0;  // as products read them, mapped files included
  uint64_t gradients = 0;
  uint64_t optimizer = 0;    // the moments, and the masters of weights that are read in another type
  uint64_t activations = 0;  // with operations' scratch, messages, and the gaps between them all
  uint64_t cache = 0;        // of keys and values
  uint64_t requests = 0;     // rank 0's, for what clients send and get
  uint64_t checkpoint = 0;   // the copy that is written while training goes on
  uint64_t writing = 0;      // rank 0's, while it writes the finished model
  uint64_t program = 0;      // code, threads, the tokenizer and the data in hand
  uint64_t mapped = 0;       // the part of the weights that ranks in one process share

  uint64_t saving() const { return std::max(checkpoint, writing); }
  uint64_t peak() const {
    return weights + gradients + optimizer + activations + cache + requests + saving() + program;
  }
};

// What a backend takes beside its tensors.
uint64_t thread_bytes(int threads);

struct Totals {
  double operations = 0;
  double sent_bytes = 0;
  double file_bytes = 0;
  double seconds = 0;
  double waiting = 0;  // the part of them spent waiting for links and the disk

  // *this + factor * other
  Totals plus(const Totals& other, double factor = 1) const;
};

using LinkOf = std::function<Link(const Work&)>;

// As if every other rank were ready in time. `link_of` is called only for work that sends.
Totals totals_of(const std::vector<Work>& work, const Machine& machine, const LinkOf& link_of = {});

}  // namespace shoal::plan
