// Walking a batch's tokens with some elements of a recurrent state.
#pragma once

#include <algorithm>

#include "shoal/backends/cpu/ops/segment_tree.h"
#include "shoal/base/error.h"

namespace shoal::cpu {

using Branches = std::span<const SegmentTree::Branch>;

// Calls body(segments, part) on all threads. Those that carry their state, or that fork from each other, are
// one task's, in order.
template <class Body>
void for_each_state_part(Device& device, const SegmentTree& tree, const op::CarriedState& state,
                         int64_t parts, const Body& body) {
  const Branches runs = tree.branches();
  for (int64_t token = 0; state.pool && token < state.loads.size(); ++token) {
    if (std::max(data<int32_t>(state.loads)[token], data<int32_t>(state.stores)[token]) >= state.pool.rows())
      fail("token {} names a state outside a pool of {}", token, state.pool.rows());
  }
  const bool are_joined = state.pool || std::ranges::any_of(runs, &SegmentTree::Branch::position);
  device.team().run((are_joined ? 1 : std::ssize(runs)) * parts, [&](int64_t task, int) {
    body(are_joined ? runs : runs.subspan(task / parts, 1), task % parts);
  });
}

// The row that `rows`, the loads or the stores, name for a token; null if there is none.
inline float* state_row(const op::CarriedState& state, const Tensor& rows, int64_t token) {
  const int64_t row = state.pool ? data<int32_t>(rows)[token] : -1;
  return row < 0 ? nullptr : data<float>(state.pool) + row * (state.pool.size() / state.pool.rows());
}

}  // namespace shoal::cpu
