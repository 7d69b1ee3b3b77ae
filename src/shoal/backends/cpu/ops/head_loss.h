// How much of the logits exists at a time.
#pragma once

#include <cstdint>

namespace shoal::cpu {

// Each chunk packs the whole weight twice and passes over its gradient once. At this many rows that is a few
// per cent of the products, and the logits of a 150,000-token vocabulary take 200 MB.
constexpr int64_t kHeadChunkRows = 320;

}  // namespace shoal::cpu
