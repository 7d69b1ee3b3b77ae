// What every rank but the first does in a job.
#pragma once

#include "shoal/runtime/rank_job.h"

namespace shoal {

// In the reason that such a rank gives.
constexpr std::string_view kRanOutOfMemory = "ran out of memory";

// Takes a set-up from the leader, loads its part, and obeys until the job ends. If it fails it tells the
// other ranks why, and throws; RankLost means that another one failed.
void follow(const std::shared_ptr<Links>& links, RankResources resources);

}  // namespace shoal
