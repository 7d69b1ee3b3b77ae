#include <thread>

#include "shoal/base/hash.h"
#include "shoal/checkpoints/checkpoint_files.h"
#include "shoal/checkpoints/checkpoint_store.h"
#include "support/errors.h"
#include "support/faulty_files.h"
#include "support/files.h"
#include "support/host_tensors.h"
#include "support/warnings.h"

namespace shoal {
namespace {

using Steps = std::vector<int64_t>;

Checkpoint sample_checkpoint(int64_t step, std::optional<double> valid_loss = {}) {
  const auto first = static_cast<float>(step);
  return {step, valid_loss, fmt::format(R"({{"row": {}}})", step * 8),
          whole_pieces({{"model/w", test::counting_tensor({2, 3}, first, DType::bf16)},
                        {"optimizer/m/w", test::counting_tensor({2, 3}, -first)}})};
}

void expect_sample(const Checkpoint& found, int64_t step) {
  const Checkpoint expected = sample_checkpoint(step);
  EXPECT_EQ(found.step, step);
  EXPECT_EQ(found.state, expected.state);
  EXPECT_TRUE(test::same_tensors(whole_tensors(found.tensors), whole_tensors(expected.tensors)));
}

class Checkpoints : public ::testing::Test {
 protected:
  void save(const Checkpoint& checkpoint, const Retention& retention = {}) {
    CheckpointStore store(files, warnings, folder, retention);
    store.save(checkpoint);
    store.wait();
  }

  // What a restarted run would continue from.
  Checkpoint resume() {
    const CheckpointStore store(files, warnings, folder, {});
    return load_newest_checkpoint(folder, warnings).value_or(Checkpoint{});
  }

  void flip_last_byte(int64_t step, std::string_view file = "optimizer-00000.safetensors") {
    const Path path = folder / checkpoint_name(step) / file;
    std::string bytes = read_file(path);
    bytes.back() ^= 1;
    dir.write(path.string(), bytes);
  }

  // Saves step 1, then `step` under every fault, keeping one checkpoint.
  void save_under_every_fault(int64_t step, bool power_cut) {
    const int64_t operations = test::for_each_fault([&](test::FaultyFileSystem& faulty, const auto& arm) {
      std::filesystem::remove_all(folder);
      CheckpointStore store(faulty, warnings, folder, {.keep_last = 1});
      store.save(sample_checkpoint(1));
      store.wait();
      arm();
      store.save(sample_checkpoint(step));
      const bool saved = test::succeeds([&] { store.wait(); });
      EXPECT_NE(saved, faulty.has_struck());
      if (power_cut) faulty.cut_power();

      const Checkpoint resumed = resume();
      expect_sample(resumed, saved || resumed.step == step ? step : 1);
      EXPECT_EQ(warnings.text, "");
      EXPECT_EQ(list_folder(folder).size(), checkpoint_steps(folder).size());
    });
    EXPECT_GT(operations, 25);
  }

  test::TempDir dir;
  Path folder = dir / "checkpoints";
  test::FaultyFileSystem files;
  test::Warnings warnings;
};

TEST_F(Checkpoints, TensorsNeedOnlyLiveThroughTheCall) {
  for (const uint64_t spare : {uint64_t{1} << 40, uint64_t{0}}) {
    std::filesystem::remove_all(folder);
    CheckpointStore store(files, warnings, folder, {}, [spare] { return spare; });
    Checkpoint checkpoint = sample_checkpoint(100);
    std::string live(checkpoint.tensors["model/w"][0].values.bytes);
    checkpoint.tensors["model/w"][0].values.bytes = live;
    store.save(checkpoint);
    EXPECT_TRUE(spare > 0 || path_exists(folder / "step_00000100" / "index.json"));
    live.assign(live.size(), 'x');
    store.wait();
    expect_sample(load_checkpoint(folder, 100), 100);
  }
}

TEST_F(Checkpoints, SurviveEveryFaultOfASave) { save_under_every_fault(2, false); }
TEST_F(Checkpoints, SurviveEveryFaultAndAPowerCut) { save_under_every_fault(2, true); }
TEST_F(Checkpoints, SurviveEveryFaultOfSavingAStepAgain) {
  save_under_every_fault(1, false);
  save_under_every_fault(1, true);
}

TEST_F(Checkpoints, AFullDiskSparesTheOnlyOneAndIsReportedAtTheNextCall) {
  save(sample_checkpoint(1));
  CheckpointStore store(files, warnings, folder, {.keep_last = 1});
  files.limit_space(150);
  store.save(sample_checkpoint(2));
  EXPECT_ERROR(store.save(sample_checkpoint(3)), "optimizer-00000.safetensors: No space left");
  store.save(sample_checkpoint(4));
  const auto check_until_it_throws = [&] {
    for (;; std::this_thread::yield()) store.check();
  };
  EXPECT_ERROR(check_until_it_throws(), "step_00000004");
  EXPECT_EQ(list_folder(folder), std::vector<std::string>{"step_00000001"});
  expect_sample(resume(), 1);
}

TEST_F(Checkpoints, ShortSpaceIsWarnedOf) {
  const CheckpointStore store(files, warnings, folder, {.keep_last = 1});
  files.limit_space(2500);
  store.warn_if_disk_is_short(2000, {10}, true);
  store.warn_if_disk_is_short(1000, {10, 20, 30}, false);
  EXPECT_EQ(warnings.text, "");
  store.warn_if_disk_is_short(1000, {10, 20, 30}, true);
  EXPECT_TRUE(warnings.mention("disk space is short"));
}

TEST_F(Checkpoints, NoFlippedByteOrCutFileGivesWrongValues) {
  save(sample_checkpoint(1));
  const Path checkpoint = folder / checkpoint_name(1);
  for (const std::string& name : list_folder(checkpoint)) {
    const std::string path = checkpoint / name;
    const std::string sound = read_file(path);
    for (size_t i = 0; i < sound.size(); ++i) {
      std::string flipped = sound;
      flipped[i] ^= 2;
      dir.write(path, flipped);
      try {
        expect_sample(load_checkpoint(folder, 1), 1);  // only the unused safetensors metadata may change
        EXPECT_TRUE(name.ends_with(".safetensors") && i < sound.find('}')) << name << " at " << i;
      } catch (const InputError& error) {
        EXPECT_EQ(dynamic_cast<const NewerCheckpointFormat*>(&error), nullptr);
      }
    }
    dir.write(path, sound.substr(0, sound.size() - 1));
    EXPECT_INPUT_ERROR(load_checkpoint(folder, 1), name);
    dir.write(path, sound);
  }
}

TEST_F(Checkpoints, ADamagedOneIsSkippedAndThenReplaced) {
  EXPECT_FALSE(load_newest_checkpoint(folder, warnings));
  save(sample_checkpoint(1));
  save(sample_checkpoint(2));
  flip_last_byte(2);
  expect_sample(resume(), 1);
  EXPECT_TRUE(warnings.mention("skipped the damaged checkpoint step_00000002"));
  EXPECT_TRUE(warnings.mention("'optimizer/m/w' fails its checksum"));
  save(sample_checkpoint(2));
  expect_sample(resume(), 2);

  flip_last_byte(2, "state.json");
  std::filesystem::remove(folder / checkpoint_name(1) / "index.json");
  EXPECT_INPUT_ERROR(resume(), "every checkpoint");
}

TEST_F(Checkpoints, ANewerFormatIsRefusedNotSkipped) {
  save(sample_checkpoint(1));
  const std::string body = "\"format_version\": 2}";
  dir.write("checkpoints/step_00000002/index.json",
            fmt::format("{{\"checksum\": \"{:016x}\",\n{}", checksum(body), body));
  EXPECT_INPUT_ERROR(resume(), "format version 2");
}

TEST_F(Checkpoints, TheModelLoadsWithoutTheOtherFiles) {
  save(sample_checkpoint(1));
  std::filesystem::remove(folder / checkpoint_name(1) / "optimizer-00000.safetensors");
  EXPECT_TRUE(test::same_tensors(whole_tensors(load_checkpoint(folder, 1, "model/").tensors),
                                 {{"model/w", sample_checkpoint(1).tensors["model/w"][0].values}}));
  EXPECT_INPUT_ERROR(load_checkpoint(folder, 7), "it has 1");
}

TEST_F(Checkpoints, RetentionKeepsTheLastAndEverySoMany) {
  const Retention retention{.keep_last = 3, .keep_every = 2};
  for (int64_t step = 0; step < 10; ++step) save(sample_checkpoint(step), retention);
  EXPECT_EQ(checkpoint_steps(folder), (Steps{0, 2, 4, 6, 7, 8, 9}));
  EXPECT_EQ(retained_steps({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, retention),
            (std::set<int64_t>{0, 2, 4, 6, 7, 8, 9}));
}

TEST_F(Checkpoints, ASaveDoesNotReadMoreAsMoreAreKept) {
  const auto reads_so_far = [] {
    const std::string counts = read_file("/proc/self/io");
    return std::stoll(counts.substr(counts.find("syscr:") + 6));
  };
  for (const int64_t every : {1, 2}) {
    CheckpointStore store(files, warnings, dir / std::to_string(every),
                          {.keep_last = 2, .keep_every = every});
    std::vector<int64_t> reads;
    for (int64_t step = 0; step < 160; ++step) {
      if (step % 40 == 0) reads.push_back(reads_so_far());
      store.save(sample_checkpoint(step), false);
    }
    EXPECT_LE(reads_so_far() - reads[3], reads[2] - reads[1]);
    EXPECT_EQ(checkpoint_steps(dir / std::to_string(every)).size(), every == 1 ? 160 : 81);
  }
}

TEST_F(Checkpoints, TheBestIsNeverDeleted) {
  const Retention one{.keep_last = 1};
  save(sample_checkpoint(1, std::numeric_limits<double>::quiet_NaN()), one);
  EXPECT_INPUT_ERROR(load_best_checkpoint(folder, warnings), "validation loss");
  save(sample_checkpoint(2, 3.0), one);
  save(sample_checkpoint(3, 2.5), one);
  save(sample_checkpoint(3), one);
  save(sample_checkpoint(4, 2.75), one);
  save(sample_checkpoint(5), one);
  EXPECT_EQ(checkpoint_steps(folder), (Steps{3, 5}));
  EXPECT_EQ(load_best_checkpoint(folder, warnings).valid_loss, 2.5);
}

TEST_F(Checkpoints, ADamagedOneIsNotCountedAsKept) {
  save(sample_checkpoint(10));
  save(sample_checkpoint(20));
  flip_last_byte(20);
  save(sample_checkpoint(15));
  EXPECT_EQ(checkpoint_steps(folder), (Steps{10, 15, 20}));
  save(sample_checkpoint(30));
  EXPECT_EQ(checkpoint_steps(folder), (Steps{15, 20, 30}));
  EXPECT_TRUE(warnings.mention("in place of step_00000020"));
  save(sample_checkpoint(40));
  EXPECT_EQ(checkpoint_steps(folder), (Steps{30, 40}));
}

// The last dimension of a [2, 2, 3] tensor, from `begin` to `end`.
TensorPiece columns_of(const HostTensor& whole, int64_t begin, int64_t end) {
  const auto bytes = std::make_shared<std::string>();
  for (int64_t row = 0; row < 4; ++row)
    bytes->append(whole.bytes.substr((row * 3 + begin) * 4, (end - begin) * 4));
  return {whole.shape, {0, 0, begin}, {DType::f32, {2, 2, end - begin}, *bytes, bytes}};
}

TEST_F(Checkpoints, PiecesFromTwoWritersAreAssembled) {
  const NamedTensors whole{{"model/columns", test::counting_tensor({2, 2, 3})},
                           {"model/rows", test::counting_tensor({3, 2})},
                           {"model/uneven", test::counting_tensor({1})}};
  const HostTensor& columns = whole.at("model/columns");
  const NamedPieces first{{"model/columns", {columns_of(columns, 0, 1), columns_of(columns, 2, 3)}},
                          {"model/rows", {{{3, 2}, {0, 0}, test::counting_tensor({2, 2})}}},
                          {"model/uneven", {{{1}, {0}, test::counting_tensor({1})}}}};
  const NamedPieces second{{"model/columns", {columns_of(columns, 1, 2)}},
                           {"model/rows", {{{3, 2}, {2, 0}, test::counting_tensor({1, 2}, 4)}}},
                           {"model/uneven", {{{1}, {1}, test::counting_tensor({0})}}}};
  const Path target = folder / checkpoint_name(5);
  files.make_folders(target);
  const TensorIndex part0 = write_checkpoint_part(files, target, 0, first);
  const TensorIndex part1 = write_checkpoint_part(files, target, 1, second);
  EXPECT_ERROR(finish_checkpoint(files, target, {5}, {part0}), "exactly once");
  EXPECT_ERROR(finish_checkpoint(files, target, {5}, {part0, part1, part1}), "exactly once");
  finish_checkpoint(files, target, {5}, {part1, part0});
  EXPECT_TRUE(test::same_tensors(whole_tensors(load_checkpoint(folder, 5).tensors), whole));
}

// Never regenerate these files: they stand for the checkpoints that users already have.
TEST_F(Checkpoints, FormatVersionOneStillOpens) {
  const Checkpoint frozen = load_checkpoint(test::source_folder() / "tests/checkpoints/checkpoints_v1", 100);
  expect_sample(frozen, 100);
  EXPECT_EQ(frozen.valid_loss, 2.5);
}

TEST_F(Checkpoints, DifferencesAreListed) {
  const NamedTensors found = whole_shapes(sample_checkpoint(1).tensors);
  EXPECT_EQ(tensor_differences(specs_of(found), found), "");
  EXPECT_EQ(tensor_differences({{"model/w", DType::f32, {3, 2}}, {"model/b", DType::f32, {3}}}, found),
            "  model/w: expected f32 [3, 2], found bf16 [2, 3]\n"
            "  model/b: expected f32 [3], found nothing\n"
            "  optimizer/m/w: expected nothing, found f32 [2, 3]");
  EXPECT_TRUE(tensor_differences(std::vector<TensorSpec>(12), {}).ends_with("\n  and 2 more"));
}

}  // namespace
}  // namespace shoal
