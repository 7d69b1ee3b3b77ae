// The order in which a pipeline stage runs its passes.
#pragma once

#include <cstdint>
#include <vector>

namespace shoal {

enum class PipelineSchedule : uint8_t {
  one_f_one_b,  // a stage holds no more passes than there are stages from it to the end
  gpipe,        // all forward, then all backward
};

enum class Direction : uint8_t { forward, backward };

// Each direction takes the passes in order. A lone stage always alternates.
std::vector<Direction> stage_actions(PipelineSchedule schedule, int64_t stage, int64_t stages,
                                     int64_t passes);

}  // namespace shoal
