// Whole runs of train() on a file system that goes wrong.
#include "shoal/jobs/train.h"

#include "shoal/api/training_run.h"
#include "shoal/checkpoints/checkpoint.h"
#include "shoal/train/metrics.h"
#include "support/errors.h"
#include "support/faulty_files.h"
#include "support/files.h"
#include "support/warnings.h"

namespace shoal {
namespace {

constexpr int64_t kRunSteps = 4;
constexpr int64_t kPauseStep = 2;
constexpr int64_t kNever = -1;

class StoppingReporter : public test::Warnings {
 public:
  void info(std::string_view message) override { stop = stop_step == 0 && message.starts_with("Training"); }
  void progress(const Progress& progress) override { stop = progress.done == stop_step; }

  int64_t stop_step = kNever;
  std::atomic<bool> stop = false;
};

// Each command saves only at its end, so that its writes come one at a time and always in the same order.
class FaultyRuns : public testing::Test {
 protected:
  FaultyRuns() {
    std::string rows;
    for (int row = 0; row < 5; ++row)
      rows += fmt::format("{{\"input_ids\": [{}, 7, 3, {}]}}\n", row, 15 - row);
    recipe_.data = {dir_.write("rows.jsonl", rows)};
    recipe_.config = R"({"hidden_size":8,"intermediate_size":8,"model_type":"llama","num_attention_heads":1,)"
                     R"("num_hidden_layers":1,"vocab_size":16})";
    recipe_.from_scratch = true;
    recipe_.steps = kRunSteps;
    recipe_.batch_size = 2;
    recipe_.micro_batch = 1;
    recipe_.warmup = 1;
    recipe_.dropout = 0.1;
    recipe_.keep_last = 1;
    recipe_.threads = 1;
    recipe_.out = run_.root;

    run_soundly();
    unbroken_ = outcome();
    std::filesystem::remove_all(run_.root);
    run_soundly(kPauseStep);
    std::filesystem::rename(run_.root, paused_);
  }

  TrainResult run(FileSystem& files, int64_t stop_step = kNever) {
    reporter_.stop = false;
    reporter_.stop_step = stop_step;
    return train(recipe_, reporter_, reporter_.stop, files);
  }

  TrainResult run_soundly(int64_t stop_step = kNever) {
    test::FaultyFileSystem files;  // with no fault, it only spares the syncs
    return run(files, stop_step);
  }

  void go_back_to(int64_t step) const {
    std::filesystem::remove_all(run_.root);
    if (step == kPauseStep)
      std::filesystem::copy(paused_, run_.root, std::filesystem::copy_options::recursive);
  }

  // The figures of every step, the weights, and the optimiser's state.
  std::string outcome() const {
    std::string text;
    for (const StepRecord& step : read_metrics(run_.metrics()).steps)
      text += fmt::format("{} {} {} {}\n", step.step, step.loss, step.lr, step.grad_norm);
    return text + read_file(run_.model() / "model.safetensors") +
           read_file(run_.checkpoints() / checkpoint_name(kRunSteps) / "index.json");
  }

  // Returns how many operations there are from `first_step` to `last_step`.
  int64_t resume_after_every_fault(int64_t first_step, int64_t last_step) {
    return test::for_each_fault([&](test::FaultyFileSystem& files, const auto& arm) {
      go_back_to(first_step);
      arm();
      const bool succeeded = test::succeeds([&] { run(files, last_step); });
      EXPECT_EQ(succeeded, !files.has_struck());
      files.cut_power();
      EXPECT_GE(run_soundly().resumed_step, first_step);
      EXPECT_TRUE(outcome() == unbroken_);
      EXPECT_EQ(reporter_.text, "");
    });
  }

  test::TempDir dir_;
  RunPaths run_{dir_ / "run"};
  Path paused_ = dir_ / "paused";
  Recipe recipe_;
  StoppingReporter reporter_;
  std::string unbroken_;
};

TEST_F(FaultyRuns, ANewRunEndsTheSameAfterAnyFaultOfItsStart) {
  EXPECT_GT(resume_after_every_fault(0, 0), 20);
}

TEST_F(FaultyRuns, AResumedRunEndsTheSameAfterAnyFailedOrCutWrite) {
  EXPECT_GT(resume_after_every_fault(kPauseStep, kNever), 50);
}

TEST_F(FaultyRuns, AFullDiskAtTheSecondSaveSparesTheFirst) {
  go_back_to(kPauseStep);
  const Path first = run_.checkpoints() / checkpoint_name(kPauseStep);
  test::FaultyFileSystem files;
  files.limit_space(std::filesystem::file_size(first / "optimizer-00000.safetensors"));
  EXPECT_ERROR(run(files), run_.checkpoints().string());
  EXPECT_TRUE(reporter_.mention("disk space is short"));
  EXPECT_EQ(list_folder(run_.checkpoints()), std::vector{checkpoint_name(kPauseStep)});

  EXPECT_EQ(run_soundly().resumed_step, kPauseStep);
  EXPECT_TRUE(outcome() == unbroken_);
}

TEST_F(FaultyRuns, ARunInTheCallersProgramRefusesACluster) {
  recipe_.cluster = true;
  EXPECT_INPUT_ERROR(TrainingRun{recipe_}, "(--cluster) cannot be used");
  EXPECT_FALSE(path_exists(run_.root));
}

}  // namespace
}  // namespace shoal
