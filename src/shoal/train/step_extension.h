// Work of a caller's own, inside one rank's training step.
#pragma once

#include <functional>

#include "shoal/nn/pass.h"
#include "shoal/train/step_record.h"

namespace shoal {

class ModelShard;

// Every rank of the mesh has one, or none has.
class StepExtension {
 public:
  virtual ~StepExtension() = default;

  // Whether it reads the rows of the step's passes, which must then be one for each token.
  virtual bool sees_rows() const { return false; }
  // May ask for taps, if so.
  virtual void before_forward(Pass& pass) = 0;
  // May seed their gradients. The pass has `share` of the whole step's tokens, which may be none.
  virtual void after_forward(Pass& pass, double share) = 0;
  // The gradients are complete. False, on all ranks alike, gives the step up with the weights unchanged; no
  // other step may follow.
  virtual bool before_update() = 0;
  // Before the next step begins.
  virtual void add_metrics(StepRecord& record) = 0;
};

// Is called on each rank's thread, once its weights are loaded.
using StepExtensionMaker = std::function<std::unique_ptr<StepExtension>(ModelShard&)>;

}  // namespace shoal
