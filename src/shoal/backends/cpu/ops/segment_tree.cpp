#include "shoal/backends/cpu/ops/segment_tree.h"

#include "shoal/base/error.h"

namespace shoal::cpu {

SegmentTree::SegmentTree(const Tensor& segments, const Tensor& forks) {
  for (const Run& run : runs_of(segments)) {
    Branch branch{run, forks && run.id != 0 ? data<int32_t>(forks)[run.first] : -1};
    if (branch.fork >= 0) {
      if (branch.fork >= run.first || branch_of(branch.fork).id == 0)
        fail("the segment at row {} cannot go on from row {}", run.first, branch.fork);
      const Branch& parent = branch_of(branch.fork);
      branch.position = parent.position + branch.fork + 1 - parent.first;
    }
    branches_.push_back(branch);
  }
}

const SegmentTree::Branch& SegmentTree::branch_of(int64_t row) const {
  return *std::prev(std::ranges::upper_bound(branches_, row, {}, &Branch::first));
}

}  // namespace shoal::cpu
