// A batch's segments as the branches of trees; see op::Attention's forks.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

class SegmentTree {
 public:
  struct Branch : Run {
    int64_t fork = -1;     // the row that it goes on from
    int64_t position = 0;  // of its first row, from its tree's root

    int64_t end() const { return first + count; }
  };

  // `forks` is optional. Throws Error for one that does not lead to an earlier segment.
  SegmentTree(const Tensor& segments, const Tensor& forks);

  // In the order of their rows, with the padding.
  const std::vector<Branch>& branches() const { return branches_; }
  const Branch& branch_of(int64_t row) const;

  // The row of a position on the way from the root to the branch's end.
  int64_t row_at(const Branch& branch, int64_t position) const {
    const Branch* on = &branch;
    while (position < on->position) on = &branch_of(on->fork);
    return on->first + position - on->position;
  }

 private:
  std::vector<Branch> branches_;
};

}  // namespace shoal::cpu
