// Runs of equal ids in a batch.
#pragma once

#include "shoal/backends/xla/hlo/arrays.h"

namespace shoal::xla {

// Whether each id differs from the one before it. The first is compared with 0, which is padding.
inline Value starts_run(Value ids) { return differs(ids, slice(pad(ids, 0, 1, 0), 0, 0, ids.size())); }

// For each token, the index of the first of its run.
inline Value run_starts(Value ids) { return running(Fold::max, where(starts_run(ids), indices(ids, 0), 0)); }

// Numbers the true flags from 0, and gives the others -1.
inline Value numbered(Value flags) { return where(flags, running(Fold::sum, to(flags, Type::i32)) - 1, -1); }

// For each of `size` places, the index of the element of `places` that names it, or -1.
inline Value inverted(Value places, int64_t size) {
  return put(full(places.builder(), Type::i32, {size}, -1), places, indices(places, 0));
}

}  // namespace shoal::xla
