// Walking a batch's tokens with some elements of a recurrent state.
#pragma once

#include <algorithm>

#include "shoal/backends/cpu/device.h"
#include "shoal/base/error.h"

namespace shoal::cpu {

// Calls body(segments, part) on all threads. Sequences that carry their state are one task's, in order.
template <class Body>
void for_each_state_part(Device& device, const Tensor& segments, const op::CarriedState& state, int64_t parts,
                         const Body& body) {
  const std::vector<Run> runs = runs_of(segments);
  for (int64_t token = 0; state.pool && token < segments.size(); ++token) {
    if (std::max(data<int32_t>(state.loads)[token], data<int32_t>(state.stores)[token]) >= state.pool.rows())
      fail("token {} names a state outside a pool of {}", token, state.pool.rows());
  }
  device.team().run((state.pool ? 1 : std::ssize(runs)) * parts, [&](int64_t task, int) {
    body(state.pool ? std::span(runs) : std::span(runs).subspan(task / parts, 1), task % parts);
  });
}

// The row that `rows`, the loads or the stores, name for a token; null if there is none.
inline float* state_row(const op::CarriedState& state, const Tensor& rows, int64_t token) {
  const int64_t row = state.pool ? data<int32_t>(rows)[token] : -1;
  return row < 0 ? nullptr : data<float>(state.pool) + row * (state.pool.size() / state.pool.rows());
}

}  // namespace shoal::cpu
