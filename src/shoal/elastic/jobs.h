// Training, scoring, serving and planning under --cluster. Each runs the one trainer, evaluator or scheduler,
// and starts it again on other machines when one is lost or joins.
#pragma once

#include "shoal/elastic/cluster.h"
#include "shoal/plan/serving.h"
#include "shoal/runtime/serving_ranks.h"

namespace shoal::cluster {

// `attempt` trains from the newest checkpoint, and says whether the run is finished.
void train_on(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
              const std::function<bool(const RankSource&)>& attempt);

// `attempt` scores all the data, whose rows have up to `seq_len` tokens.
void evaluate_on(const Recipe& recipe, plan::ServingShape job, int64_t seq_len, Reporter& reporter,
                 const std::function<void(const RankSource&)>& attempt);

// As start_serving_ranks.
ServingRanks serve_on(std::shared_ptr<Cluster> cluster, const plan::ServingShape& job, const JobSetup& setup,
                      const JobWeights& weights);

// The keys are listed in docs/cluster.md.
Json plan_training_on(const Recipe& recipe, const plan::TrainingShape& job, Reporter& reporter);
Json plan_serving_on(const Recipe& recipe, const plan::ServingShape& job, Reporter& reporter);

}  // namespace shoal::cluster
