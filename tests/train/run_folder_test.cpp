#include "shoal/checkpoints/run_folder.h"

#include <unistd.h>

#include <cmath>

#include "shoal/train/metrics.h"
#include "support/errors.h"
#include "support/faulty_files.h"
#include "support/files.h"
#include "support/warnings.h"

namespace shoal {
namespace {

RunFolder::Fill two_files_saying(FileSystem& files, const std::string& text) {
  return [&files, text](const Path& folder) {
    write_atomically(files, folder / "a", text);
    write_atomically(files, folder / "b", text);
  };
}

class RunFolders : public ::testing::Test {
 protected:
  void log_steps(FileSystem& system, int64_t resumed, int64_t last) {
    MetricsLog log(system, warnings, run, resumed);
    for (int64_t step = resumed + 1; step <= last; ++step) {
      log.append(StepRecord{.step = step, .loss = 1.0 / 3, .tokens = 8, .seconds = 0.5});
      if (step % 2 == 0) log.append(ValidationRecord{step, 2.5});
    }
    log.sync();
  }

  std::string model_after_restart() {
    const RunFolder folder(files, run.root);
    for (const std::string& name : list_folder(run.root)) EXPECT_FALSE(name.starts_with('.')) << name;
    return path_exists(run.model()) ? read_file(run.model() / "a") + read_file(run.model() / "b") : "none";
  }

  test::TempDir dir;
  RunPaths run{dir.path()};
  test::FaultyFileSystem files;
  test::Warnings warnings;
};

TEST_F(RunFolders, ASecondCommandIsRefusedUntilTheFirstEnds) {
  {
    const RunFolder first(files, dir / "new/run");
    EXPECT_INPUT_ERROR(RunFolder(files, dir / "new/run"), fmt::format("in use by process {}", ::getpid()));
  }
  EXPECT_NO_THROW(RunFolder(files, dir / "new/run"));
}

TEST_F(RunFolders, ADeadHoldersLockIsFree) {
  const auto die_holding_the_lock = [&] {
    const RunFolder held(files, run.root);
    ::_exit(0);
  };
  EXPECT_EXIT(die_holding_the_lock(), ::testing::ExitedWithCode(0), "");
  EXPECT_TRUE(read_file(dir / "run.lock").starts_with("process"));
  EXPECT_NO_THROW(RunFolder(files, run.root));
}

TEST_F(RunFolders, OtherPeoplesFilesAreLeftAlone) {
  const Path recipe = dir.write("recipe.toml", "");
  EXPECT_INPUT_ERROR(RunFolder(files, run.root), "is not a run");
  EXPECT_INPUT_ERROR(RunFolder(files, recipe), "is not a folder");
  EXPECT_EQ(list_folder(run.root).size(), 1);
}

TEST_F(RunFolders, TheModelIsWholeAfterEveryFault) {
  for (const bool power_cut : {false, true}) {
    test::for_each_fault([&](test::FaultyFileSystem& faulty, const auto& arm) {
      RunFolder(faulty, run.root).publish_model(two_files_saying(faulty, "old"));
      arm();
      const bool published =
          test::succeeds([&] { RunFolder(faulty, run.root).publish_model(two_files_saying(faulty, "new")); });
      const bool retired = published && test::succeeds([&] { RunFolder(faulty, run.root).retire_model(); });
      if (power_cut) faulty.cut_power();
      const std::string model = model_after_restart();
      EXPECT_TRUE(model == "none" || (!published && model == "oldold") || (!retired && model == "newnew"))
          << model;
    });
  }
}

TEST_F(RunFolders, MetricsRoundTrip) {
  MetricsLog log(files, warnings, run, 0);
  log.append(StepRecord{1, 2.5, {}, 1e-5, 0.1, 16, 9, 0.25});
  log.append(StepRecord{2, NAN, 0.02, 1e-5, INFINITY, 16, 9, 0.25, true, {{0.25, 0.75}, {1, 0}}});
  log.append(ValidationRecord{2, 3.5});
  log.append(ValidationRecord{2, 3.5});
  EXPECT_EQ(
      read_file(run.metrics()),
      R"({"step":1,"loss":2.5,"lr":1e-05,"grad_norm":0.1,"tokens":16,"computed_tokens":0,"targets":9,"seconds":0.25})"
      "\n"
      R"({"step":2,"loss":null,"aux_loss":0.02,"lr":1e-05,"grad_norm":null,"tokens":16,"computed_tokens":0,"targets":9,)"
      R"("seconds":0.25,"skipped":true,"expert_load":[[0.25,0.75],[1,0]]})"
      "\n"
      R"({"step":2,"valid_loss":3.5})"
      "\n");
  EXPECT_TRUE(std::isnan(read_metrics(run.metrics()).steps.at(1).loss));

  const std::string before = read_file(run.metrics());
  MetricsLog(files, warnings, run, 2).append(ValidationRecord{2, 3.5});
  EXPECT_EQ(read_file(run.metrics()), before);
}

TEST_F(RunFolders, EachStepAppearsOnceAfterEveryFault) {
  log_steps(files, 0, 5);
  const std::string unbroken = read_file(run.metrics());
  test::for_each_fault([&](test::FaultyFileSystem& faulty, const auto& arm) {
    log_steps(faulty, 0, 4);
    arm();
    test::succeeds([&] { log_steps(faulty, 2, 5); });
    EXPECT_GE(read_metrics(run.metrics()).steps.size(), 2);
    faulty.cut_power();
    log_steps(files, 2, 5);
    EXPECT_EQ(read_file(run.metrics()), unbroken);
    EXPECT_EQ(list_folder(run.tensorboard()).size(), 1);
  });
  EXPECT_EQ(warnings.text, "");
}

TEST_F(RunFolders, ADamagedLineStopsAReaderButNotAResume) {
  dir.write("metrics.jsonl", "{\"step\":1,\"valid_loss\":2}\n{\"step\":\"x\"}\n{\"step\":2,\"val");
  EXPECT_INPUT_ERROR(read_metrics(run.metrics()), "line 2");
  log_steps(files, 1, 1);
  EXPECT_TRUE(warnings.mention("dropped 1 damaged"));
  EXPECT_EQ(read_metrics(run.metrics()).validations.size(), 1);
}

}  // namespace
}  // namespace shoal
