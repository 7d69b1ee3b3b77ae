#include <algorithm>

#include "data/pipeline/tiny_data.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

Path three_documents(const TempDir& dir) {
  return dir.write("rows.jsonl", ids_rows({{7, 8, 9, 10, 11}, {7, 12, 9, 10, 11}, {7, 8, 9, 10, 11}}));
}

TEST(Packing, MatchesTheWorkedExample) {
  const TempDir dir;
  DataOptions options = options_for(three_documents(dir), 5, Packing::masked);
  std::vector<Example> expected = {
      {{1, 7, 8, 9, 10}, {7, 8, 9, 10, 11}, {0, 1, 2, 3, 4}},
      {{11, 1, 7, 12, 9}, {1, 7, 12, 9, 10}, {0, 0, 1, 2, 3}},
      {{10, 11, 1, 7, 8}, {11, 1, 7, 8, 9}, {0, 1, 0, 1, 2}},
      {{9, 10, 11}, {10, 11, 1}, {0, 1, 2}},
  };
  EXPECT_EQ(all_examples(Dataset::for_training(options, ids_context())), expected);
  EXPECT_EQ(all_examples(Dataset::for_evaluation(options, ids_context())), expected);

  options.max_padding_fraction = 0;
  expected.pop_back();
  const Dataset full_rows = Dataset::for_training(options, ids_context());
  EXPECT_EQ(all_examples(full_rows), expected);
  EXPECT_EQ(full_rows.scan().value().counts, (DataCounts{3, 15, 15, 0, 1, 0, 5}));
}

TEST(Packing, KeepsAShortRowOnlyAboveTheFloor) {
  const TempDir dir;
  DataOptions options = options_for(three_documents(dir), 5, Packing::masked);
  options.max_padding_fraction = 0.4;
  EXPECT_EQ(all_examples(Dataset::for_training(options, ids_context())).size(), 3);
  options.max_padding_fraction = 0.41;
  EXPECT_EQ(all_examples(Dataset::for_training(options, ids_context())).size(), 4);
  options.seq_len = 100;
  EXPECT_INPUT_ERROR(Dataset::for_training(options, ids_context()).scan(),
                     "too short to fill one packed row");
}

TEST(Packing, UnmaskedRowIsOneSegmentAndShowsItsLastTarget) {
  const TempDir dir;
  const Dataset data =
      Dataset::for_training(options_for(three_documents(dir), 5, Packing::unmasked), ids_context());
  EXPECT_EQ(all_examples(data).at(1).positions, (Ids{0, 1, 2, 3, 4}));
  const ShownRow row = data.preview(1).value().rows.at(0);
  EXPECT_EQ(row.input_ids, (Ids{1, 7, 8, 9, 10, 11}));
  EXPECT_EQ(row.labels, (Ids{kNoTarget, 7, 8, 9, 10, 11}));
}

TEST(Packing, IsAutomaticForPlainTextAndForTextRowsFromScratch) {
  const TempDir dir;
  const DataContext context = tiny_context();
  const auto first = [&](const DataOptions& options) {
    return marked(Dataset::for_training(options, context).preview(1).value().rows.at(0));
  };
  EXPECT_EQ(first(options_for(dir.write("a.txt", "ab\ncd"))), "<e>[ab\ncd<e>]");
  EXPECT_EQ(first(options_for(dir / "a.txt", 3, Packing::off)), "a[b\nc]");

  DataOptions rows = options_for(dir.write("rows.jsonl", "{\"text\":\"ab\"}\n{\"text\":\"cd\"}"));
  EXPECT_EQ(first(rows), "a[b<e>]");
  rows.from_scratch = true;
  EXPECT_EQ(first(rows), "<e>[ab<e>cd<e>]");
  dir.write("rows.jsonl", R"({"prompt":"a","completion":"b"})");
  EXPECT_EQ(first(rows), "a[b<e>]");
}

TEST(Packing, ConversationsKeepTheirMasksAndStayOneSegment) {
  const TempDir dir;
  const std::string row = "{\"prompt\":\"q\",\"completion\":\"a\"}\n";
  DataOptions options = options_for(dir.write("rows.jsonl", row + row), 64, Packing::masked);
  const DataContext context = tiny_context({.chat_template = true});
  const Dataset data = Dataset::for_training(options, context);
  EXPECT_EQ(marked(data.preview(1).value().rows.at(0)),
            "<e>user:q<e>\nassistant:[a<e>]\n<e>user:q<e>\nassistant:[a<e>]\n");
  EXPECT_EQ(std::ranges::count(all_examples(data).at(0).positions, 0), 2);

  options.seq_len = 4;
  const DataCounts counts = Dataset::for_training(options, context).scan().value().counts;
  EXPECT_EQ(counts.targets, 4);
  EXPECT_EQ(counts.examples + counts.dropped, 11);
}

TEST(Packing, ALargeTextFileIsOneDocument) {
  std::string text;
  while (text.size() < 70'000) text += "a line of text\n";
  const TempDir dir;
  DataOptions options = options_for(dir.write("a.txt", text), 1000);
  const DataContext context = tiny_context({.adds_bos = true, .adds_space = true});
  EXPECT_TRUE(spell(scored_tokens(all_examples(Dataset::for_training(options, context)))) ==
              "<b> " + text + "<e>");
  options.pack = Packing::off;
  options.truncate_text = true;
  EXPECT_EQ(Dataset::for_training(options, context).scan().value().counts,
            (DataCounts{1, 1000, 999, 1, 0, 0, 1000}));
}

TEST(LongExamples, AreCutOrDroppedAndCounted) {
  const TempDir dir;
  const std::string hopeless = R"({"prompt":")" + std::string(100, 'p') + "\",\"completion\":\"a\"}\n";
  const std::string cut = R"({"prompt":"p","completion":")" + std::string(100, 'a') + "\"}\n";
  const std::string exact = R"({"prompt":"p","completion":")" + std::string(30, 'a') + "\"}\n";
  WarningLog log;
  DataContext context = tiny_context();
  context.reporter = &log;

  const Path rows = dir.write("rows.jsonl", hopeless + cut + exact);
  EXPECT_EQ(Dataset::for_training(options_for(rows, 32), context).scan().value().counts,
            (DataCounts{2, 64, 62, 1, 1, 0, 32}));
  EXPECT_NE(log.text.find("1 of 2 examples are truncated"), std::string::npos) << log.text;
  EXPECT_NE(log.text.find("dropped 1 of 3"), std::string::npos) << log.text;

  const Dataset none = Dataset::for_training(options_for(dir.write("none.jsonl", hopeless), 32), context);
  EXPECT_INPUT_ERROR(none.scan(), "Raise --seq-len");
  EXPECT_INPUT_ERROR(none.batches(1).next(), "Raise --seq-len");
  EXPECT_INPUT_ERROR(none.examples().next(), "Raise --seq-len");
}

TEST(Evaluation, WindowsLongTextAndCountsItsBytes) {
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", R"({"text":"abcdeé"})"), 4);
  options.stride = 2;
  const Dataset data = Dataset::for_evaluation(options, tiny_context());
  const DataPreview preview = data.preview(9).value();
  ASSERT_EQ(preview.rows.size(), 3);
  EXPECT_EQ(marked(preview.rows[0]), "a[bcde]");
  EXPECT_EQ(marked(preview.rows[1]), "cde[é]");
  EXPECT_EQ(marked(preview.rows[2]), "eé[<e>]");
  EXPECT_EQ(preview.counts.truncated, 0);
  Ids bytes;
  for (const Example& example : all_examples(data))
    bytes.push_back(static_cast<int32_t>(example.target_bytes));
  EXPECT_EQ(bytes, (Ids{4, 2, 1}));
}

TEST(Evaluation, CutsOtherRowsAsTrainingDoes) {
  const TempDir dir;
  const DataOptions options = options_for(three_documents(dir), 3);
  EXPECT_EQ(all_examples(Dataset::for_evaluation(options, ids_context())),
            all_examples(Dataset::for_training(options, ids_context())));
}

}  // namespace
}  // namespace shoal::test
