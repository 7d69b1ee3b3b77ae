#include "data/pipeline/tiny_data.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

constexpr TinyTokenizer kChat{.chat_template = true};

std::string first_row_marked(std::string_view row, const TinyTokenizer& kind = {},
                             std::vector<std::pair<std::string, std::string>> columns = {}) {
  const TempDir dir;
  DataOptions options = options_for(dir.write("rows.jsonl", row));
  options.columns = std::move(columns);
  return marked(Dataset::for_training(options, tiny_context(kind)).preview(1).value().rows.at(0));
}

TEST(RowKinds, TextGetsOneEosAndTheTokenizersBos) {
  EXPECT_EQ(first_row_marked(R"({"text":"abc"})"), "a[bc<e>]");
  EXPECT_EQ(first_row_marked(R"({"Text":"abc"})", {.adds_bos = true}), "<b>[abc<e>]");
}

TEST(RowKinds, PromptAndCompletionAreJoinedWithoutATemplate) {
  constexpr std::string_view kRow = R"({"prompt":"q?","completion":"yes"})";
  EXPECT_EQ(first_row_marked(kRow), "q?[yes<e>]");
  EXPECT_EQ(first_row_marked(kRow, {.adds_bos = true, .adds_space = true}), "<b> q?[yes<e>]");
}

TEST(RowKinds, PromptAndCompletionAreTurnsUnderATemplate) {
  EXPECT_EQ(first_row_marked(R"({"prompt":"q","completion":42})", kChat), "user:q<e>\nassistant:[42<e>]\n");
  EXPECT_EQ(first_row_marked(R"({"question":"q","answer":"a"})", kChat), "user:q<e>\nassistant:[a<e>]\n");
}

TEST(RowKinds, AnswersInsideAPromptAreNotTargets) {
  EXPECT_EQ(
      first_row_marked(R"({"prompt":[{"role":"user","content":"1"},{"role":"assistant","content":"2"},)"
                       R"({"role":"user","content":"3"}],"completion":[{"role":"assistant","content":"4"}]})",
                       kChat),
      "user:1<e>\nassistant:2<e>\nuser:3<e>\nassistant:[4<e>]\n");
}

TEST(RowKinds, MessagesTakeToolsOrFunctions) {
  EXPECT_EQ(
      first_row_marked(R"({"messages":[{"role":"user","content":"q"},{"role":"assistant","content":"a"}],)"
                       R"("functions":[{"name":"f"}]})",
                       kChat),
      "tool:f\nuser:q<e>\nassistant:[a<e>]\n");
}

TEST(RowKinds, AlpacaWinsOverItsFlattenedText) {
  EXPECT_EQ(first_row_marked(R"({"instruction":"i","input":"x","output":"o","text":"# i # x # o"})"),
            "i\n\nx[o<e>]");
  EXPECT_EQ(first_row_marked(
                R"({"instruction":"i","input":"","output":"o","system":"s","history":[["1","2"]]})", kChat),
            "system:s<e>\nuser:1<e>\nassistant:[2<e>]\nuser:i<e>\nassistant:[o<e>]\n");
}

TEST(RowKinds, ShareGptHasSystemToolsAndCalls) {
  EXPECT_EQ(first_row_marked(R"({"system":"s","tools":"[{\"name\":\"f\"}]","conversations":[)"
                             R"({"from":"human","value":"q"},)"
                             R"({"from":"function_call","value":"{\"name\":\"f\",\"arguments\":{\"n\":1}}"},)"
                             R"({"from":"observation","value":"r"},{"from":"gpt","value":"a"}]})",
                             kChat),
            "tool:f\nsystem:s<e>\nuser:q<e>\nassistant:[f{\"n\": 1}<e>]\ntool:r<e>\nassistant:[a<e>]\n");
}

TEST(RowKinds, ColumnsChooseTheKind) {
  EXPECT_EQ(first_row_marked(R"({"prompt":"p","completion":"c","body":"ab"})", {}, {{"text", "body"}}),
            "a[b<e>]");
  EXPECT_INPUT_ERROR(first_row_marked(R"({"x":"b"})", {}, {{"promt", "x"}}), "did you mean 'prompt'");
}

TEST(RowKinds, InputIdsNeedNoTokenizerAndGetNothingAdded) {
  const TempDir dir;
  const Path rows = dir.write("rows.jsonl", R"({"input_ids":[5,6,7,8],"labels":[5,-100,7,9]})");
  const Dataset data = Dataset::for_training(options_for(rows), ids_context());
  const Example expected{{5, 6, 7, 8}, {kNoTarget, 7, 9, kNoTarget}, {0, 1, 2, 3}};
  EXPECT_EQ(take_batches(data, 1, 1).at(0).examples.at(0), expected);
  EXPECT_EQ(data.preview(1).value().rows.at(0).labels, (Ids{kNoTarget, kNoTarget, 7, 9}));
}

TEST(RowKinds, FaultsNameTheCause) {
  const std::vector<std::pair<std::string_view, std::string_view>> faults = {
      {R"({"title":"a","body":"b"})", "rows.jsonl:1: found the columns title, body"},
      {R"({"prompt":"a","completion":null})", "completion (null)"},
      {R"({"text":["a"]})", "`text` must be a string"},
      {R"({"prompt":{},"completion":"a"})", "`prompt` must be a string"},
      {R"({"messages":[]})", "`messages` has no messages"},
      {R"({"messages":["hi"]})", "item 1 of `messages` needs `role`"},
      {R"({"conversations":[{"from":"bard","value":"a"}]})", "`from` 'bard'"},
      {R"({"conversations":[{"from":"function_call","value":"{"}]})", "function_call"},
      {R"({"instruction":"a","output":"b","history":[["c"]]})", "`history` must be"},
      {R"({"input_ids":[1,258]})", "rows.jsonl:1: token id 258 is outside the model's vocabulary of 258"},
      {R"({"input_ids":[1,2],"labels":[1,999]})", "token id 999"},
      {R"({"input_ids":[1,-100]})", "-100, which is not a token id"},
      {R"({"input_ids":[1,4294967297]})", "4294967297, which is not a token id"},
      {R"({"input_ids":[1,2.5]})", "item 2 of `input_ids`"},
      {R"({"input_ids":[1,2],"labels":[2]})", "1 `labels` for 2 `input_ids`"},
      {R"({"input_ids":[]})", "`input_ids` is empty"},
  };
  const TempDir dir;
  const DataContext context = tiny_context(kChat);
  for (const auto& [row, message] : faults) {
    const Dataset data = Dataset::for_training(options_for(dir.write("rows.jsonl", row)), context);
    EXPECT_INPUT_ERROR(data.scan(), message);
  }
  const Path text = dir.write("text.jsonl", R"({"text":"a"})");
  EXPECT_INPUT_ERROR(Dataset::for_training(options_for(text), ids_context()).scan(), "no tokenizer");
}

}  // namespace
}  // namespace shoal::test
