// Steps, their results and pages of the cache, as they travel between ranks.
#pragma once

#include <deque>

#include "shoal/comm/wire.h"
#include "shoal/infer/decoder.h"

namespace shoal {

// Without `sampling`, a draw is only said to be there: most ranks need no more.
void put_step(WireWriter& writer, const SequenceStep& step, bool sampling);

// Steps, and what they point to.
class ReceivedSteps {
 public:
  // To the end of a list of put_step, which starts with its length.
  explicit ReceivedSteps(WireReader& reader);
  ReceivedSteps(const ReceivedSteps&) = delete;
  ReceivedSteps& operator=(const ReceivedSteps&) = delete;

  std::span<const SequenceStep> steps() const { return steps_; }

 private:
  std::vector<SequenceStep> steps_;
  std::deque<std::vector<int32_t>> lists_;
  std::deque<Draw> draws_;
};

void put_result(WireWriter& writer, const StepResult& result);
StepResult get_result(WireReader& reader);

}  // namespace shoal
