// What every rank but the first does in a job.
#pragma once

#include "shoal/runtime/rank_job.h"

namespace shoal {

// Takes a set-up from the leader, loads its part, and obeys until the job ends. If it fails it tells the
// other ranks why, and throws; RankLost means that another one failed, and `on_loss` has then been
// shown what this one had.
void follow(const std::shared_ptr<Links>& links, RankResources resources,
            const std::function<void(RankJob&)>& on_loss = {});

}  // namespace shoal
