#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "data/pipeline/tiny_data.h"
#include "data/readers/reading.h"
#include "shoal/data/pipeline/permutation.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

std::vector<Example> examples_of(const std::vector<DataBatch>& batches) {
  std::vector<Example> examples;
  for (const DataBatch& batch : batches)
    examples.insert(examples.end(), batch.examples.begin(), batch.examples.end());
  return examples;
}

// With as many examples as the scan counted, and the targets of a pass in file order.
void expect_an_epoch_to_lose_nothing(const Dataset& data) {
  const int64_t count = data.scan().value().counts.examples;
  const std::vector<Example> epoch = take_batches(data, count + 1, 1).at(0).examples;
  EXPECT_EQ(std::ssize(epoch), count);
  Ids found = scored_tokens(epoch);
  Ids expected = scored_tokens(all_examples(data));
  std::ranges::sort(found);
  std::ranges::sort(expected);
  EXPECT_TRUE(found == expected);
}

// Each of the first 26 letters fills as many bytes, in words of its own.
std::string sorted_text(size_t bytes_per_letter) {
  std::string text;
  for (char letter = 'a'; letter <= 'z'; ++letter)
    text += repeated_text(std::string(7, letter) + "\n", bytes_per_letter / 8);
  return text;
}

TEST(WholeShuffle, TheDrawIsAPermutationOfAnyCount) {
  for (const uint64_t count : {1, 2, 3, 4, 5, 16, 17, 1000}) {
    std::vector<uint64_t> drawn(count);
    for (uint64_t i = 0; i < count; ++i) drawn[i] = permuted_index(i, count, count);
    std::vector<uint64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_TRUE(std::ranges::is_permutation(drawn, all)) << count;
  }
}

TEST(WholeShuffle, TheOrderIsTheSameInEveryRelease) {
  const TempDir dir;
  const Dataset data =
      Dataset::for_training(options_for(dir.write("rows.jsonl", numbered_rows(8))), ids_context());
  EXPECT_EQ(first_inputs(take_batches(data, 8, 2)),
            (Ids{12, 11, 10, 17, 16, 15, 13, 14, 13, 15, 11, 12, 10, 16, 14, 17}));
}

TEST(WholeShuffle, TheFirstBatchIsFromAllOverWhereverAndHoweverTheRowsAreStored) {
  constexpr int kRows = 40'000;
  constexpr int kFiles = 20;
  const TempDir dir;
  const std::string rows = numbered_rows(kRows);
  for (int file = 0; file < kFiles; ++file) {
    const std::string part = numbered_rows(kRows / kFiles, 10 + (file * kRows / kFiles));
    dir.write(fmt::format("parts/{:02}.jsonl{}", file, file % 10 == 1 ? "" : ".zst"),
              file % 10 == 1 ? part : zstd_packed(part));
  }
  DataContext context = ids_context();
  context.spill_folder = dir.write("run/kept", "").parent_path();
  const auto first_batch = [&](const Path& path) {
    ++context.threads;
    const Dataset data = Dataset::for_training(options_for(path), context);
    if (context.threads % 2 == 0) data.scan(ScanDepth::check);
    return first_inputs(take_batches(data, 400, 1));
  };
  const Ids batch = first_batch(dir.write("rows.jsonl.gz", gzipped(rows)));
  for (int quarter = 0; quarter < 4; ++quarter)
    EXPECT_NEAR(std::ranges::count(batch, quarter, [](int32_t id) { return (id - 10) / (kRows / 4); }), 100,
                30);
  EXPECT_EQ(first_batch(dir.write("rows.jsonl", rows)), batch);
  EXPECT_EQ(first_batch(dir / "parts"), batch);
  DataOptions encoded = options_for(dir / "parts");
  encoded.encoding = "latin1";
  EXPECT_EQ(first_inputs(take_batches(Dataset::for_training(encoded, context), 400, 1)), batch);
  EXPECT_EQ(list_folder(context.spill_folder), Lines{"kept"});
}

TEST(WholeShuffle, ResumesInALaterBlockOfPackedAndWholeRows) {
  const TempDir dir;
  std::string rows;
  for (int i = 0; i < 6000; ++i)
    rows += fmt::format("{{\"text\":\"a text of {0}\"}}\n{{\"prompt\":\"{0}\",\"completion\":\"!\"}}\n", i);
  DataOptions options = options_for(dir.write("rows.jsonl", rows), 7);
  options.from_scratch = true;
  const Dataset data = Dataset::for_training(options, tiny_context());
  expect_an_epoch_to_lose_nothing(data);
  const std::vector<DataBatch> whole = take_batches(data, 4000, 11);
  const auto waits = std::ranges::find_if(
      whole, [](const DataBatch& batch) { return batch.position.find("unfinished") != std::string::npos; });
  ASSERT_LT(waits - whole.begin(), 10);
  expect_same_batches(take_batches(data, 4000, 1, waits->position), std::span(waits + 1, 1));
}

TEST(WholeShuffle, PlainTextIsDrawnFromAllOverAndResumes) {
  const TempDir dir;
  for (const Packing pack : {Packing::masked, Packing::off}) {
    const std::string text = sorted_text(20'000);
    const Dataset data = Dataset::for_training(
        options_for(pack == Packing::off ? dir.write("a.txt.gz", gzipped(text)) : dir.write("a.txt", text),
                    25, pack),
        tiny_context());
    expect_an_epoch_to_lose_nothing(data);
    const std::vector<DataBatch> whole = take_batches(data, 4000, 4);
    // A block is under half of the text.
    EXPECT_GT(
        std::ranges::count_if(first_inputs({whole[0]}), [](int32_t id) { return id > 'n' && id <= 'z'; }),
        400);
    expect_same_batches(take_batches(data, 4000, 1, whole[2].position), std::span(whole).subspan(3));
    // No input is followed by a target that never follows it in the file.
    for (const Example& example : examples_of(whole)) {
      for (size_t i = 0; i < example.inputs.size(); ++i) {
        const int32_t input = example.inputs[i];
        const int32_t target = example.targets[i];
        ASSERT_TRUE(input != '\n' || i == 0 || target == kTinyEos || target == example.inputs[i - 1] ||
                    target == example.inputs[i - 1] + 1);
      }
    }
  }
}

TEST(WholeShuffle, ATextRowOfMegabytesIsEncodedInPartsAndResumes) {
  const std::string text = repeated_text("some words é ", 90'000);
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", fmt::format("{{\"text\":\"{}\"}}\n", text)), 50);
  const Dataset data = Dataset::for_training(options, tiny_context({.adds_bos = true}));
  EXPECT_TRUE(spell(scored_tokens(all_examples(data))) == text + "<e>");
  const std::vector<DataBatch> whole = take_batches(data, 6000, 3);
  expect_same_batches(take_batches(data, 6000, 1, whole[1].position), std::span(whole).subspan(2));
}

TEST(ChangedData, StopsAPassUnlessTheBytesAreTheSame) {
  const TempDir dir;
  const Dataset data =
      Dataset::for_training(options_for(dir.write("rows.jsonl", numbered_rows(5))), ids_context());
  data.scan();
  const auto replace = [&](const std::string& rows) {
    std::filesystem::rename(dir.write("new", rows), dir / "rows.jsonl");
  };
  replace(numbered_rows(5));
  EXPECT_EQ(take_batches(data, 5, 3).size(), 3);
  for (const std::string& rows :
       {numbered_rows(5, 20), numbered_rows(6), std::string("{broken"), std::string()}) {
    replace(rows);
    EXPECT_INPUT_ERROR(take_batches(data, 5, 1), "rows.jsonl has changed");
    EXPECT_INPUT_ERROR(all_examples(data), "rows.jsonl has changed");
  }
  std::filesystem::remove(dir / "rows.jsonl");
  EXPECT_INPUT_ERROR(take_batches(data, 5, 1), "moved or deleted");
}

TEST(QuickScan, FindsTheLongestRowAndRefusesWhenMostAreTooLong) {
  const auto row = [](size_t prompt) {
    return fmt::format("{{\"prompt\":\"{}\",\"completion\":\"a\"}}\n", std::string(prompt, 'p'));
  };
  const TempDir dir;
  DataOptions options =
      options_for(dir.write("rows.jsonl", repeated_text(row(20), 700) + row(3000) + row(2500)), 8192);
  options.finds_seq_len = true;
  options.window_len = 2048;
  const DataScan scan =
      Dataset::for_training(options, tiny_context()).scan_for_new_run(ScanDepth::check).value();
  EXPECT_EQ(scan.seq_len, 3002);
  EXPECT_FALSE(scan.has_windows);
  EXPECT_INPUT_ERROR(Dataset::for_training(options_for(dir / "rows.jsonl", 16), tiny_context())
                         .scan_for_new_run(ScanDepth::check),
                     "--seq-len 3002 keeps");
}

}  // namespace
}  // namespace shoal::test
