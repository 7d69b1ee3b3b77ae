// What a TrainingRun's caller and the run's threads share, and the hooks through which those reach it.
#pragma once

#include <atomic>

#include "shoal/base/error.h"
#include "shoal/data/row_provider.h"
#include "shoal/hooks/auxiliary_loss.h"
#include "shoal/hooks/handover.h"
#include "shoal/hooks/held_parameters.h"
#include "shoal/score/reward_function.h"
#include "shoal/train/step_extension.h"

namespace shoal {

struct CallerLink {
  std::vector<AuxiliaryLoss> losses;
  // A reader of data may outlive the run.
  std::shared_ptr<Handover> handover = std::make_shared<Handover>();
  HeldParameters parameters;
  std::atomic<bool> stop = false;
  std::atomic<bool> wants_gradients = false;  // changed only while the run is halted

  std::mutex failure_mutex;
  std::exception_ptr loss_failure;  // the first
};

// Runs the link's losses, and halts at the gradients if they are wanted.
std::unique_ptr<StepExtension> extension_for(CallerLink& link, ModelShard& shard);

// Calls `provider`, which must last until the run has ended, on the caller's thread. What that throws is
// nested in a ProviderFailed.
std::shared_ptr<RowProvider> on_callers_thread(RowProvider& provider, std::shared_ptr<Handover> handover);
std::shared_ptr<RewardFunction> on_callers_thread(RewardFunction& provider,
                                                  std::shared_ptr<Handover> handover);

struct ProviderFailed : Error {
  ProviderFailed() : Error("the source of data or rewards failed") {}
};

}  // namespace shoal
