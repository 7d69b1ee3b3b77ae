#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/checkpoints/checkpoint.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/loss_curve.h"
#include "shoal/cli/printable.h"
#include "shoal/cli/profile_table.h"
#include "shoal/cli/signals.h"
#include "shoal/cli/wandb_link.h"
#include "shoal/jobs/train.h"
#include "shoal/report/series.h"
#include "shoal/runtime/job_profile.h"

namespace shoal {
namespace {

// Of the checkpoints that are kept, as RUN@best chooses.
std::optional<ValidationRecord> best_validation(const RunPaths& run, const Metrics& metrics) {
  const std::vector<int64_t> kept = checkpoint_steps(run.checkpoints());
  std::optional<ValidationRecord> best;
  for (const ValidationRecord& record : metrics.validations) {
    if (record.valid_loss < (best ? best->valid_loss : INFINITY) &&
        std::ranges::binary_search(kept, record.step))
      best = record;
  }
  return best;
}

Json training_json(const TrainResult& result, const RunPaths& run, const Metrics& metrics) {
  const std::optional<ValidationRecord> best = best_validation(run, metrics);
  return {{"out", run.root.string()},
          {"finished", result.finished},
          {"model", result.finished ? Json(run.model().string()) : Json()},
          {"step", result.step},
          {"resumed_step", result.resumed_step},
          {"skipped_steps", result.skipped_steps},
          {"data_wait_seconds", result.data_wait_seconds},
          {"loss", metrics.steps.empty() ? Json() : Json(metrics.steps.back().loss)},
          {"valid_loss", metrics.validations.empty() ? Json() : Json(metrics.validations.back().valid_loss)},
          {"best_step", best ? Json(best->step) : Json()},
          {"best_valid_loss", best ? Json(best->valid_loss) : Json()}};
}

std::string training_summary(const TrainResult& result, const Metrics& metrics) {
  std::string text = result.resumed_step == result.step ? "Already finished" : "Finished";
  text += " at step " + with_commas(result.step);
  // One step's loss says more about its batch than about the model.
  const std::vector<CurveBucket> losses = thinned(step_curve(metrics, &StepRecord::loss), 20);
  if (!losses.empty()) text += fmt::format(": loss {:.4g} → {:.4g}", losses.front().mean, losses.back().mean);
  if (!metrics.validations.empty()) {
    text += fmt::format(", validation loss {:.4g}", metrics.validations.back().valid_loss);
  }
  if (result.skipped_steps > 0)
    text += fmt::format("; {} non-finite steps were skipped", result.skipped_steps);
  return text + ".\n";
}

// The data that eval would score: rows that training did not see, where the run knows of any.
std::string held_out_flags(const Recipe& recipe, const RunPaths& run) {
  if (recipe.valid_fraction > 0) return "--data " + shell_word(run.held_out().string());
  std::error_code ignored;
  const bool has_splits = recipe.data.size() == 1 && std::filesystem::is_directory(recipe.data[0], ignored);
  if (recipe.valid_data.empty() && !has_splits) return "--data HELD_OUT_DATA";
  std::string flags =
      "--data " + shell_word(recipe.valid_data.empty() ? recipe.data[0] : recipe.valid_data[0]);
  for (const auto& [ours, theirs] : recipe.columns) {
    flags += " --columns " + shell_word(fmt::format("{}={}", ours, theirs));
  }
  return flags;
}

std::string next_commands(const TrainResult& result, const RunPaths& run, const Metrics& metrics) {
  const Recipe& recipe = result.recipe;
  std::string name = shell_word(run.root.string());
  std::string text = fmt::format("The model is in {}. Try:\n", run.model().string());
  if (const std::optional<ValidationRecord> best = best_validation(run, metrics);
      best && best->step != result.step && best->valid_loss != metrics.validations.back().valid_loss) {
    name = shell_word((run.root / "").parent_path().string() + "@best");
    text = fmt::format(
        "Validation was best at step {}, with loss {:.4g}: that is {}. The last weights are in {}. Try:\n",
        with_commas(best->step), best->valid_loss, name, run.model().string());
  }
  if (!recipe.from_scratch) text += fmt::format("  shoal run {}    # to chat\n", name);
  return text +
         fmt::format("  shoal run {0} --raw 'Text to continue'\n  shoal eval {0} {1}\n  shoal report {2}\n",
                     name, held_out_flags(recipe, run), shell_word(run.root.string()));
}

void show_training(const TrainResult& result, const RunPaths& run, const Json& profile, bool json) {
  const Stream out = Stream::output();
  const Metrics metrics = std::filesystem::exists(run.metrics()) ? read_metrics(run.metrics()) : Metrics();
  if (json) {
    Json object = training_json(result, run, metrics);
    if (!profile.is_null()) object["profile"] = profile;
    out.write_json(object);
    return;
  }
  if (result.finished) {
    out.write(loss_curve(metrics, out));
    out.write(printable(training_summary(result, metrics) + next_commands(result, run, metrics)));
  }
  out.write(profile_table(profile));
}

}  // namespace

int train_command(const Arguments& arguments, Console& console) {
  const Recipe recipe = load_recipe(arguments.recipe);
  const JobProfile profile(recipe, JobKind::train, arguments.launched);
  const StopRequest& stop = stop_on_signals();
  std::optional<WandbLink> wandb;
  RunObserver observer;
  if (recipe.log == "wandb") {
    observer = [&link = wandb.emplace(console)](const RunAtRest& rest) {
      link.show(rest);
      return false;
    };
  }
  const TrainResult result =
      train(recipe, console, stop.is_made, real_file_system(), profile.deployment(), observer);
  console.end_progress();
  wandb.reset();
  if (!result.finished) {
    console.info(result.step == 0 ? "Stopped before the first step."
                                  : fmt::format("Stopped and saved at step {}. The same command resumes.",
                                                with_commas(result.step)));
  }
  try {
    show_training(result, {recipe.out}, profile.to_json(), arguments.json);
  } catch (const OutputClosed&) {
    // Ctrl-C ends the whole pipeline, and the status must still tell of the signal.
    if (!stop.is_made) throw;
  }
  return stop.is_made ? exit_status_after(stop.signal) : 0;
}

}  // namespace shoal
