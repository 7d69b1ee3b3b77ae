// Which machines still hold a job's trained state, after the job has broken off.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shoal::cluster {

// A machine's part in the job.
struct Holder {
  std::string id;
  int64_t stage = 0;
  std::optional<int64_t> step;  // whose state it holds
  // Without a step: whether it is still finishing a pass, or out of reach and may come back.
  bool is_finishing = false;
  bool may_return = false;
};

struct Census {
  std::optional<int64_t> step;  // the latest of which every stage has a holder
  std::vector<size_t> holders;  // one for each stage
  // Without a step, if one may yet come about:
  bool awaits_pass = false;
  std::vector<std::string> awaited;  // the ids of those that would have to return
};

// Earlier holders are preferred. Steps up to `saved_step` are of no use.
Census take_census(const std::vector<Holder>& holders, int64_t saved_step);

}  // namespace shoal::cluster
