#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "data/pipeline/tiny_data.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

// A pipe that holds `content`, as the shell's <(command) gives one.
class FilledPipe {
 public:
  explicit FilledPipe(std::string_view content) {
    EXPECT_EQ(::pipe(ends_.data()), 0);
    EXPECT_EQ(::write(ends_[1], content.data(), content.size()), content.size());
    ::close(ends_[1]);
  }
  ~FilledPipe() { ::close(ends_[0]); }
  FilledPipe(const FilledPipe&) = delete;
  FilledPipe& operator=(const FilledPipe&) = delete;

  Dataset dataset() const {
    DataOptions options = options_for(fmt::format("/dev/fd/{}", ends_[0]));
    options.shuffle_buffer = 4;
    return Dataset::for_training(options, ids_context());
  }

 private:
  std::array<int, 2> ends_{};
};

TEST(TrainingStream, WithoutShufflingKeepsFileOrderAndGoesRound) {
  const TempDir dir;
  dir.write("a.jsonl", numbered_rows(3));
  dir.write("b.jsonl", numbered_rows(2, 13));
  DataOptions options = options_for(dir.path());
  options.shuffle = false;
  const std::vector<DataBatch> batches = take_batches(Dataset::for_training(options, ids_context()), 3, 3);
  EXPECT_EQ(first_inputs(batches), (Ids{10, 11, 12, 13, 14, 10, 11, 12}));
  EXPECT_EQ(batches[1].examples.size(), 2);
}

TEST(TrainingStream, OrderDependsOnSeedAndEpochAlone) {
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", numbered_rows(8)));
  options.shuffle_buffer = 10'000;
  const auto two_epochs = [&] {
    return first_inputs(take_batches(Dataset::for_training(options, ids_context()), 8, 2));
  };
  // Saved positions rely on this order, so it must be the same on every machine and in every release.
  const Ids recorded = {15, 16, 14, 13, 10, 11, 17, 12, 16, 10, 12, 11, 14, 17, 13, 15};
  EXPECT_EQ(two_epochs(), recorded);
  options.seed = 1;
  EXPECT_NE(two_epochs(), recorded);
}

TEST(TrainingStream, ShufflesTheOrderOfFiles) {
  const TempDir dir;
  for (int i = 0; i < 8; ++i) dir.write(fmt::format("{}.jsonl", i), numbered_rows(1, 10 + i));
  DataOptions options = options_for(dir.path());
  options.shuffle_buffer = 1;
  const std::vector<DataBatch> epochs = take_batches(Dataset::for_training(options, ids_context()), 8, 2);
  EXPECT_FALSE(std::ranges::is_sorted(first_inputs({epochs[0]})));
  EXPECT_NE(first_inputs({epochs[0]}), first_inputs({epochs[1]}));
}

TEST(TrainingStream, ShufflesAndResumesInsideALargeTextFileOnAnyThreads) {
  std::string text;
  for (int line = 0; text.size() < 80'000; ++line) text += fmt::format("line {}\n", line);
  const TempDir dir;
  DataOptions options = options_for(dir.write("a.txt", text), 2000);
  options.shuffle_buffer = 8;
  options.valid_fraction = 0.05;
  DataContext context = tiny_context();
  const std::vector<DataBatch> whole = take_batches(Dataset::for_training(options, context), 7, 7);
  EXPECT_FALSE(spell(whole[0].examples[0].targets).starts_with("line 0\n"));

  context.threads = 3;
  expect_same_batches(take_batches(Dataset::for_training(options, context), 7, 2, whole[4].position),
                      std::span(whole).subspan(5));
}

TEST(TrainingStream, ResumesAmongPackedWholeBadAndHeldOutRows) {
  std::string rows;
  for (int i = 0; i < 6; ++i) {
    rows += fmt::format("{{\"text\":\"text {0}\"}}\n{{\"text\":\"{0}\"}}\nbroken\n{{\"x\":1}}\n", i);
    rows += fmt::format("{{\"prompt\":\"{0}\",\"completion\":\"{0}\"}}\n", i);
  }
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", rows), 4);
  options.from_scratch = options.skip_bad_rows = true;
  options.valid_fraction = 0.2;
  options.shuffle_buffer = 1;
  const Dataset data = Dataset::for_training(options, tiny_context());
  const std::vector<DataBatch> whole = take_batches(data, 1, 30);
  for (size_t step = 0; step + 3 < whole.size(); ++step) {
    expect_same_batches(take_batches(data, 1, 3, whole[step].position),
                        std::span(whole).subspan(step + 1, 3));
  }
}

TEST(TrainingStream, ResumeDoesNotReadEarlierBlocks) {
  const TempDir dir;
  std::string rows = numbered_rows(40);
  DataOptions options = options_for(dir.write("rows.jsonl", rows));
  options.shuffle_buffer = 4;
  const Dataset data = Dataset::for_training(options, ids_context());
  const std::vector<DataBatch> whole = take_batches(data, 2, 4);
  dir.write("rows.jsonl", rows.replace(rows.find("11"), 2, "!!"));
  expect_same_batches(take_batches(Dataset::for_training(options, ids_context()), 2, 1, whole[2].position),
                      std::span(whole).subspan(3));
}

TEST(TrainingStream, MixesSourcesByWeight) {
  const TempDir dir;
  DataOptions options;
  options.sources = {{dir.write("a.jsonl", numbered_rows(3)).string(), 3},
                     {dir.write("b.jsonl", numbered_rows(50, 100)).string()}};
  const Dataset data = Dataset::for_training(options, ids_context());
  EXPECT_EQ(data.scan().value().counts.examples, 53);
  for (const DataBatch& batch : take_batches(data, 4, 10)) {
    ASSERT_EQ(batch.examples.size(), 4);
    EXPECT_EQ(std::ranges::count_if(first_inputs({batch}), [](int32_t id) { return id < 100; }), 3);
  }
}

TEST(TrainingStream, RefusesADamagedPosition) {
  const TempDir dir;
  const Dataset data =
      Dataset::for_training(options_for(dir.write("a.jsonl", numbered_rows(3))), ids_context());
  EXPECT_INPUT_ERROR(data.batches(1, R"({"version":1,"sources":[{}]})"), "damaged");
  EXPECT_INPUT_ERROR(data.batches(1, R"({"version":2})"), "another version");
  EXPECT_INPUT_ERROR(data.batches(1, R"({"version":1,"sources":[]})"), "mixed 0 sources");
}

TEST(TrainingStream, APipeGoesRoundAndResumesOnTheSameRowsOnly) {
  const FilledPipe first(numbered_rows(10));
  const Dataset data = first.dataset();
  EXPECT_TRUE(data.is_stream());
  EXPECT_FALSE(data.scan().value().counted);
  const std::vector<DataBatch> whole = take_batches(data, 3, 10);
  EXPECT_EQ(first_inputs(whole).size(), 26);

  for (size_t step = 0; step < 8; ++step) {
    const FilledPipe again(numbered_rows(10));
    expect_same_batches(take_batches(again.dataset(), 3, 2, whole[step].position),
                        std::span(whole).subspan(step + 1, 2));
  }
  const FilledPipe other(numbered_rows(10, 50));
  EXPECT_INPUT_ERROR(take_batches(other.dataset(), 3, 1, whole[1].position), "resume with the same data");
}

TEST(TrainingStream, EverythingEndsAtTheStopFlag) {
  const TempDir dir;
  const std::atomic<bool> stop = true;
  DataContext context = ids_context();
  context.stop = &stop;
  const Dataset data = Dataset::for_training(options_for(dir.write("a.jsonl", numbered_rows(3))), context);
  EXPECT_FALSE(data.scan());
  EXPECT_FALSE(data.preview(1));
  EXPECT_FALSE(data.examples().next());
  EXPECT_FALSE(data.batches(1).next());
}

}  // namespace
}  // namespace shoal::test
