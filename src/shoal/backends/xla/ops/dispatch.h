// How experts are spread over a mesh. The devices along `expert` and `seq` gather their tokens and all route
// them alike; each then seats only the choices that fall to its own experts, and their results are summed.
#pragma once

#include "shoal/backends/xla/hlo/partitioning.h"

namespace shoal::xla {

// A choice's seat when another device has it.
constexpr int kSeatedElsewhere = -2;

inline Axes sharing_axes() { return {Axis::expert, Axis::seq}; }
inline Axes apart_axes() { return {Axis::data, Axis::fsdp}; }

// For values by token that those devices all have, and for those of which each has its own.
inline Spec shared_tokens() { return {apart_axes()}; }
inline Spec own_rows() { return {token_axes()}; }

}  // namespace shoal::xla
