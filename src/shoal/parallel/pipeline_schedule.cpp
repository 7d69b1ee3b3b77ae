#include "shoal/parallel/pipeline_schedule.h"

namespace shoal {

std::vector<Direction> stage_actions(PipelineSchedule schedule, int64_t stage, int64_t stages,
                                     int64_t passes) {
  const int64_t most_held = schedule == PipelineSchedule::gpipe && stages > 1 ? passes : stages - stage;
  std::vector<Direction> actions;
  for (int64_t begun = 0, ended = 0; ended < passes;) {
    const bool begins = begun < passes && begun - ended < most_held;
    actions.push_back(begins ? Direction::forward : Direction::backward);
    ++(begins ? begun : ended);
  }
  return actions;
}

}  // namespace shoal
