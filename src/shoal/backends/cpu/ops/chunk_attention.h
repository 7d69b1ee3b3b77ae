// Attention of a prompt's few tokens to the many before them, as when a server cuts prompts small.
//
// Packing every key for all threads would cost more than the products. Here a thread packs a span of keys for
// itself, the heads that share those keys fill its tiles together, and the spans' results are joined.
#pragma once

#include "shoal/backends/cpu/ops/packed_heads.h"

namespace shoal::cpu {

bool is_short_chunk(const op::CachedAttention& op, const QueryRun& run);

void attend_chunk(Device& device, const op::CachedAttention& op, const QueryRun& run,
                  const PackedHeads::Reader& read);

}  // namespace shoal::cpu
