// Training inside the caller's program, whole or a step at a time. It is the loop of `shoal train`, with the
// same run folder, checkpoints and resuming.
#pragma once

#include <memory>

#include "shoal/base/reporter.h"
#include "shoal/hooks/auxiliary_loss.h"
#include "shoal/recipe/recipe.h"
#include "shoal/train/metrics.h"

namespace shoal {

class TrainingRun;

struct TrainingHooks {
  std::vector<AuxiliaryLoss> losses;
  std::function<void(TrainingRun&)> on_gradients;  // between the backward pass and the update
  std::function<void(TrainingRun&, const StepRecord&)> on_step;
  std::function<void(TrainingRun&, double valid_loss)> on_validation;
  // Asked many times a second while the caller waits. True saves and stops after the step in progress.
  std::function<bool()> should_stop;
  Reporter* reporter = nullptr;
};

// The hooks, losses and the recipe's RowProviders and RewardFunctions are only ever called from within this
// class's methods, on the caller's thread, and what they throw comes out of those. A loss or a provider that
// throws ends the run, with the steps before saved. One thread at a time may use it. Ranks are threads of
// this process, so a recipe with `cluster` is refused.
class TrainingRun {
 public:
  // Starts the run in recipe.out, or resumes it, and returns when the weights are loaded.
  explicit TrainingRun(const Recipe& recipe, TrainingHooks hooks = {});
  // As close(), but errors are lost.
  ~TrainingRun();
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  // Nothing once the run has ended. The last step also writes RUN/model/.
  std::optional<StepRecord> step();
  // The first half of a step, after which there are gradients. False once the run has ended.
  bool backward();
  // All the steps that are left.
  void run();
  // Makes the step that is under way, or else the one just done, the last. For hooks too.
  void stop_early();
  // Completes a step that is half done, saves, and ends the run, which another can then resume.
  void close();

  // With every automatic choice filled in.
  const Recipe& recipe() const;
  int64_t steps_done() const;
  // The last that on_validation has been told of, or would have been.
  const std::optional<ValidationRecord>& last_validation() const;
  bool has_ended() const;
  // Whether it has ended with RUN/model/ written.
  bool is_finished() const;
  // The threads that hold parts of the model; 1 on XLA's devices.
  int ranks() const;

  // Of the parameters that train: all, or those of which a rank holds a part.
  std::vector<std::string> parameter_names(std::optional<int> rank = {}) const;
  // The whole of one, or the part that a rank holds. On cpu it is the live buffer, unless it has to be put
  // together from parts; it stays valid for as long as it is kept, and follows the steps.
  HostTensor parameter(const std::string& name, std::optional<int> rank = {}) const;
  // The same, before clipping. Only after backward() or in on_gradients; the update sets it to zero.
  HostTensor gradient(const std::string& name, std::optional<int> rank = {}) const;
  // Both copy a whole tensor to every rank that holds any of it. Only on cpu.
  void set_parameter(const std::string& name, const HostTensor& values);
  void set_gradient(const std::string& name, const HostTensor& values);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
