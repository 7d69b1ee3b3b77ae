#include <fmt/format.h>

#include <algorithm>

#include "data/pipeline/tiny_data.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

Ids leading_ids(const Dataset& data) { return first_inputs({{all_examples(data)}}); }

TEST(Scan, NamesABrokenRowOrCountsIt) {
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", numbered_rows(2) + "{\"input_ids\":7}\n{oops\n"));
  const Dataset strict = Dataset::for_training(options, ids_context());
  EXPECT_INPUT_ERROR(strict.scan(), "rows.jsonl:3: `input_ids` must be a list");
  EXPECT_INPUT_ERROR(strict.scan(ScanDepth::check), "--skip-bad-rows");
  EXPECT_INPUT_ERROR(all_examples(strict), "rows.jsonl:3");
  EXPECT_INPUT_ERROR(strict.batches(1).next(), "--skip-bad-rows");

  options.skip_bad_rows = true;
  const Dataset lenient = Dataset::for_training(options, ids_context());
  EXPECT_EQ(lenient.scan().value().counts, (DataCounts{2, 4, 2, 0, 0, 2, 2}));
  const DataScan checked = lenient.scan(ScanDepth::check).value();
  EXPECT_FALSE(checked.counted);
  EXPECT_EQ(checked.counts.bad_rows, 2);

  dir.write("rows.jsonl", "{\"a\":1}\n");
  EXPECT_INPUT_ERROR(Dataset::for_training(options, ids_context()).scan(), "found the columns a");
}

TEST(Scan, FingerprintFollowsContentAndNotNames) {
  const TempDir dir;
  const auto open = [&](std::string_view name, int rows) {
    return Dataset::for_training(options_for(dir.write(name, numbered_rows(rows))), ids_context());
  };
  const DataScan scan = open("a.jsonl", 3).scan().value();
  EXPECT_EQ(open("b.jsonl", 3).fingerprint(), scan.fingerprint);
  EXPECT_NE(open("a.jsonl", 4).fingerprint(), scan.fingerprint);
  EXPECT_EQ(DataScan::from_json(scan.to_json()), scan);
  EXPECT_INPUT_ERROR(DataScan::from_json("[]"), "damaged");
}

TEST(Scan, RefusesOptionsOutOfRange) {
  const auto refused = [](const auto& change, std::string_view message) {
    DataOptions options = options_for("-", 8);
    change(options);
    EXPECT_INPUT_ERROR(Dataset::for_training(options, ids_context()), message);
  };
  refused([](DataOptions& options) { options.stride = 9; }, "--stride 9");
  refused([](DataOptions& options) { options.valid_fraction = 0.1; }, "out of a stream");
  refused([](DataOptions& options) { options.sources.push_back({"-"}); }, "twice");
}

TEST(Validation, ComesFromTheFolderOrTheFlagAndIsNeverTakenUnasked) {
  const TempDir dir;
  dir.write("set/train.jsonl", numbered_rows(1, 10));
  dir.write("set/valid.jsonl", numbered_rows(1, 20));
  dir.write("set/test.jsonl", numbered_rows(1, 30));
  const auto validation = [&](const DataOptions& options) {
    return Dataset::for_training(options, ids_context()).validation(real_file_system(), dir / "held.jsonl");
  };
  DataOptions options = options_for(dir / "set");
  EXPECT_EQ(leading_ids(Dataset::for_evaluation(options, ids_context())), Ids{30});
  EXPECT_EQ(leading_ids(validation(options).value()), Ids{20});
  options.valid_data = {dir.write("other.jsonl", numbered_rows(1, 40)).string()};
  EXPECT_EQ(leading_ids(validation(options).value()), Ids{40});
  EXPECT_FALSE(validation(options_for(dir / "set/train.jsonl")));
  EXPECT_FALSE(std::filesystem::exists(dir / "held.jsonl"));
}

TEST(Validation, HeldOutRowsNeverTrain) {
  const TempDir dir;
  dir.write("set/a.jsonl", numbered_rows(30));
  dir.write("set/b.jsonl", numbered_rows(20, 40));
  DataOptions options = options_for(dir / "set");
  options.valid_fraction = 0.1;
  const auto held_out = [&] {
    const Dataset data = Dataset::for_training(options, ids_context());
    return leading_ids(data.validation(real_file_system(), dir / "run/valid.jsonl").value());
  };
  const Ids held = held_out();
  EXPECT_EQ(held.size(), 5);
  for (const DataBatch& epoch : take_batches(Dataset::for_training(options, ids_context()), 50, 4)) {
    const Ids trained = first_inputs({epoch});
    EXPECT_EQ(trained.size(), 45);
    EXPECT_EQ(std::ranges::find_first_of(trained, held), trained.end());
  }
  EXPECT_EQ(held_out(), held);
  options.seed = 1;
  EXPECT_NE(held_out(), held);
  options.valid_fraction = 1e-9;
  EXPECT_INPUT_ERROR(held_out(), "holds out none");
}

TEST(Validation, HeldOutRowsAreWrittenUnderStandardNames) {
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.csv", "q,a,id\nx,y,1\nx,y,2\n"));
  options.columns = {{"prompt", "q"}, {"completion", "a"}};
  options.valid_fraction = 0.5;
  const Dataset data = Dataset::for_training(options, tiny_context());
  EXPECT_EQ(all_examples(data.validation(real_file_system(), dir / "valid.jsonl").value()).size(), 1);
  EXPECT_EQ(read_file(dir / "valid.jsonl"), "{\"prompt\":\"x\",\"completion\":\"y\"}\n");
}

TEST(Validation, HoldsPassagesOutOfOneDocument) {
  std::string text;
  for (int line = 0; line < 500; ++line) text += fmt::format("({})\n", line);
  const TempDir dir;
  DataOptions options = options_for(dir.write("a.txt", text));
  options.valid_fraction = 0.2;
  const Dataset data = Dataset::for_training(options, tiny_context({.adds_bos = true}));
  const std::string trained = spell(scored_tokens(all_examples(data)));
  const std::string held =
      spell(scored_tokens(all_examples(data.validation(real_file_system(), dir / "valid.jsonl").value())));
  EXPECT_NEAR(static_cast<double>(held.size()) / static_cast<double>(text.size()), 0.2, 0.05);
  for (int line = 0; line < 500; ++line) {
    const std::string label = fmt::format("({})\n", line);
    EXPECT_NE(trained.find(label) == std::string::npos, held.find(label) == std::string::npos) << label;
  }
}

}  // namespace
}  // namespace shoal::test
