// A compiled program cannot stop at an id that is out of range, and reads the nearest row. So ids that came
// from the host are checked there. Each function throws Error.
#pragma once

#include <span>

#include "shoal/backends/xla/device_mesh.h"
#include "shoal/tensor/operations.h"

namespace shoal::xla {

// Empty unless the tensor was uploaded and has not been written since.
std::span<const int32_t> known_ids(const Tensor& tensor);

void check_rows(const Tensor& ids, const Tensor& table);
void check_targets(const op::HeadLoss& op);
void check_pages(const op::CachedAttention& op);
// No run of equal ids may cross from one shard of the batch into the next.
void check_shards(const Tensor& segments, const DeviceMesh& mesh);

}  // namespace shoal::xla
