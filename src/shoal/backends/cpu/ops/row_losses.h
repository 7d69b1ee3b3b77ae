// The losses of a chunk of a head's rows, from their logits.
#pragma once

#include <span>

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// Row i of the logits, which are f32 and are used up, is row rows[i] of the operation. Writes its losses and
// marks, and the gradient of the logits before the temperature if `dlogits` is present. That may be `logits`.
// `teacher` is present if the operation has one.
void score_rows(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows, const Tensor& logits,
                const Tensor& teacher, const Tensor& dlogits);

}  // namespace shoal::cpu
