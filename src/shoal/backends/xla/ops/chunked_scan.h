// op::Scan as products over chunks of tokens, with a loop only from one chunk's state to the next.
#pragma once

#include "shoal/backends/xla/hlo/arrays.h"

namespace shoal::xla {

// `in` is the segments [T], then q, k, v, the rates and the strengths, each f32 [T, heads, size or 1].
Value chunked_scan(const Values& in, bool corrects);
// The gradients of those five.
Values chunked_scan_backward(const Values& in, Value dy, bool corrects);

}  // namespace shoal::xla
