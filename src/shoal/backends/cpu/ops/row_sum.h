// A sum of rows that is taken in f32 and rounded once, whatever the type of its result.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

class RowSum {
 public:
  RowSum(const Kernels& kernels, int64_t width) : kernels_(kernels), partial_(width) {}

  // The row must not change before `finish`: the last one is added as the result is written.
  void add(float weight, Floats row) {
    if (pending_) {
      add_pending(f32_at(partial_.data()));
      so_far_ = f32_at(partial_.data());
    }
    weight_ = weight;
    pending_ = row;
  }

  // Writes the sum, which is zeros if nothing was added, and starts a new one.
  void finish(Floats out) {
    if (pending_) {
      add_pending(out);
    } else {
      set_zero(out, std::ssize(partial_));
    }
    pending_ = so_far_ = {};
  }

 private:
  void add_pending(Floats out) { kernels_.scale_add(weight_, pending_, so_far_, out, std::ssize(partial_)); }

  const Kernels& kernels_;
  std::vector<float> partial_;
  Floats so_far_{};
  Floats pending_{};
  float weight_ = 0;
};

}  // namespace shoal::cpu
