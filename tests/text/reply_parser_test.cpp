#include "shoal/text/reply_parser.h"

#include <random>

#include "shoal/base/json.h"
#include "shoal/text/reply_probe.h"
#include "small_tokenizers.h"

namespace shoal {
namespace {

constexpr ReplyOptions kAsHermes{.style = ToolStyle::kHermes};
constexpr ReplyOptions kAsLlama{.style = ToolStyle::kLlama3};
constexpr ReplyOptions kAsMistral{.style = ToolStyle::kMistral};
constexpr ReplyOptions kMayThink{.style = ToolStyle::kHermes, .reasoning = Reasoning::kOptional};
constexpr ReplyOptions kIsThinking{.reasoning = Reasoning::kOpen};

// "(reasoning)content|name{arguments}", having checked that no cut of the text changes it.
std::string reading_of(std::string_view text, const ReplyOptions& options) {
  const Reply whole = parse_reply(text, options);
  for (size_t size = 1; size < text.size(); size += 3) {
    ReplyParser parser(options);
    Reply joined;
    for (size_t at = 0; at < text.size(); at += size) joined += parser.push(text.substr(at, size));
    EXPECT_TRUE((joined += parser.finish()) == whole) << text << " in pieces of " << size;
  }
  std::string reading = (whole.reasoning.empty() ? "" : "(" + whole.reasoning + ")") + whole.content;
  for (const ToolCall& call : whole.calls) reading += "|" + call.name + call.arguments;
  return reading;
}

TEST(ReplyParserTest, HermesCalls) {
  EXPECT_EQ(reading_of("<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1}}\n</tool_call>", kAsHermes),
            R"(|f{"x":1})");
  EXPECT_EQ(reading_of(R"(Wait. <tool_call>{"name": "f"}</tool_call> <tool_call>{"arguments": "{\"y\": 2}",
                          "name": "g"}</tool_call> Done.)",
                       kAsHermes),
            R"(Wait. Done.|f{}|g{"y":2})");
  EXPECT_EQ(reading_of(R"(<tool_call>{"name": "f", "arguments": {"x": "}\"</tool_call>\\"}}</tool_call>)",
                       kAsHermes),
            R"(|f{"x":"}\"</tool_call>\\"})");
  EXPECT_EQ(reading_of("<tool_call>{\"name\": \"f\", \"arguments\": {}}\n", kAsHermes), "|f{}");
}

TEST(ReplyParserTest, LlamaCalls) {
  EXPECT_EQ(reading_of(R"({"name": "f", "parameters": {"x": "é"}})", kAsLlama), R"(|f{"x":"é"})");
  EXPECT_EQ(reading_of(R"(<|python_tag|>{"name": "f", "parameters": {}}; {"name": "g", "parameters": {}})",
                       kAsLlama),
            "|f{}|g{}");
  for (const char* answer : {R"({"name": "Ada"})", R"(Try {"name": "f", "parameters": {}})", "{braces}"})
    EXPECT_EQ(reading_of(answer, kAsLlama), answer);
}

TEST(ReplyParserTest, MistralCalls) {
  EXPECT_EQ(reading_of(R"([TOOL_CALLS] [{"name": "f", "arguments": {"x": [1]}, "id": "abcdefghi"},
                          {"name": "g", "arguments": {}}])",
                       kAsMistral),
            R"(|f{"x":[1]}|g{})");
  EXPECT_EQ(reading_of("See [1] and [TOOL", kAsMistral), "See [1] and [TOOL");
}

TEST(ReplyParserTest, WhatIsNoCallStaysText) {
  for (const char* text : {R"(<tool_call>{"name": "f", "arguments": {"x": )", "<tool_call>soon</tool_call>",
                           R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)",
                           R"(<tool_call>{"name": 3, "arguments": {}}</tool_call>)", " a < b \n", "<tool_"}) {
    EXPECT_EQ(reading_of(text, kAsHermes), text);
  }
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  EXPECT_EQ(reading_of(call, {}), call);
  EXPECT_EQ(reading_of("<tool_call>{oops " + call, kAsHermes), "<tool_call>{oops|f{}");
}

TEST(ReplyParserTest, Thinking) {
  EXPECT_EQ(reading_of("<think>\nHmm, a < b.\n</think>\n\nYes.", kMayThink), "(Hmm, a < b.)Yes.");
  EXPECT_EQ(reading_of("<think>\n\n</think>\n\nYes.", kMayThink), "Yes.");
  EXPECT_EQ(reading_of("<think>cut o", kMayThink), "(cut o)");
  EXPECT_EQ(reading_of("No <think>tag</think>", kMayThink), "No <think>tag</think>");
  EXPECT_EQ(reading_of("Hmm.\n</think>\n\nYes.", kIsThinking), "(Hmm.)Yes.");
  EXPECT_EQ(reading_of("<think>a</think>b", {}), "<think>a</think>b");
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  EXPECT_EQ(reading_of("<think>" + call + "</think>\n" + call, kMayThink), "(" + call + ")|f{}");
}

TEST(ReplyParserTest, TextIsPassedOnAsSoonAsItCannotBeAMarker) {
  ReplyParser parser(kAsHermes);
  EXPECT_EQ(parser.push("a<tool").content, "a");
  EXPECT_EQ(parser.push("s>").content, "<tools>");
}

TEST(ReplyParserTest, CallsGetIdsOfTheirOwn) {
  const std::string text = R"({"name": "f", "parameters": {}}{"name": "f", "parameters": {}})";
  const std::vector<ToolCall> calls = parse_reply(text, kAsLlama).calls;
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0].id.size(), kCallIdSize);
  EXPECT_NE(calls[0].id, calls[1].id);
  EXPECT_NE(calls[0].id, parse_reply(text, {.style = ToolStyle::kLlama3, .id_seed = 1}).calls[0].id);
}

TEST(ReplyParserTest, AnyMixOfFragmentsReadsTheSameInAnyPieces) {
  const std::vector<std::string_view> fragments = {kThinkOpen,
                                                   kThinkClose,
                                                   kHermesOpen,
                                                   kHermesClose,
                                                   kLlamaOpen,
                                                   kMistralOpen,
                                                   "<",
                                                   "</",
                                                   "[",
                                                   "]",
                                                   "{",
                                                   "}",
                                                   "\"",
                                                   "\\",
                                                   " ",
                                                   "\n",
                                                   ";",
                                                   "é",
                                                   R"({"name": "f", "parameters": {}})"};
  std::mt19937 random(1);
  int with_calls = 0;
  for (int round = 0; round < 200; ++round) {
    std::string text;
    for (int i = 0; i < 6; ++i)
      text += random() % 4 == 0 ? fragments.back() : fragments[random() % fragments.size()];
    for (const ReplyOptions& options : {kAsLlama, kAsMistral, kMayThink, kIsThinking})
      with_calls += reading_of(text, options).ends_with("|f{}") ? 1 : 0;
  }
  EXPECT_GT(with_calls, 20);
}

// What a published template writes for a call is read back as that call.
TEST(ReplyFormatTest, PublishedTemplates) {
  SKIP_WITHOUT_SHARED_DATA();
  const test::TempDir folder;
  test::SmallTokenizer small = test::byte_level_tokenizer();
  small.added = R"({"id": 261, "content": "</s>", "special": true})";
  folder.write("tokenizer.json", small.json());
  folder.write("tokenizer_config.json", R"({"bos_token": "</s>", "eos_token": "</s>"})");
  const Json tools = parse_json(R"([{"name": "tide", "description": "Tides.", "parameters": {"type": "object",
      "properties": {"port": {"type": "string", "description": "Where."}}}}])",
                                "test");
  const Json question = parse_json(R"([{"role": "user", "content": "When?"}])", "test");
  Json answered = question;
  answered.push_back(parse_json(R"({"role": "assistant", "tool_calls": [{"id": "abcdefghi", "name": "tide",
      "arguments": {"port": "Brest"}}]})",
                                "test"));

  for (const auto& [name, style] :
       std::map<std::string, ToolStyle>{{"Qwen-Qwen2.5-7B-Instruct", ToolStyle::kHermes},
                                        {"Qwen-Qwen3-0.6B", ToolStyle::kHermes},
                                        {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", ToolStyle::kHermes},
                                        {"meta-llama-Llama-3.1-8B-Instruct", ToolStyle::kLlama3},
                                        {"meta-llama-Llama-3.2-3B-Instruct", ToolStyle::kLlama3},
                                        {"mistralai-Mistral-Nemo-Instruct-2407", ToolStyle::kMistral},
                                        {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", ToolStyle::kNone},
                                        {"google-gemma-2-2b-it", ToolStyle::kNone}}) {
    SCOPED_TRACE(name);
    const TextCodec codec = TextCodec::load(
        folder.path(), {.template_text = read_file(test::shared_data() / "templates" / (name + ".jinja"))});

    EXPECT_EQ(find_tool_style(codec), style);
    if (style == ToolStyle::kNone) continue;
    const std::string answer =
        codec.render(answered, tools, false).substr(codec.render(question, tools, true).size());
    const std::string reading = reading_of(answer, {.style = style, .reasoning = Reasoning::kOptional});
    EXPECT_TRUE(reading.ends_with(R"(|tide{"port":"Brest"})")) << reading;
  }
}

TEST(ReplyFormatTest, ATemplateMayAskForCallsThatItCannotWrite) {
  const test::TempDir folder;
  folder.write("tokenizer.json", test::byte_level_tokenizer().json());
  const auto style_of = [&](const char* text) {
    return find_tool_style(TextCodec::load(folder.path(), {.template_text = text}));
  };
  EXPECT_EQ(style_of("{{ tools | tojson }} Use <tool_call>."), ToolStyle::kHermes);
  EXPECT_EQ(style_of("{{ tools | tojson }}"), ToolStyle::kNone);
}

TEST(ReplyFormatTest, ThePromptsEndDecidesWhetherAModelThinks) {
  test::SmallTokenizer small = test::byte_level_tokenizer();
  EXPECT_EQ(find_reasoning(small.load(), "assistant\n"), Reasoning::kNever);
  EXPECT_EQ(find_reasoning(small.load(), "assistant\n<think>\n"), Reasoning::kOpen);
  small.added = R"({"id": 261, "content": "<think>", "special": true}, {"id": 262, "content": "</think>"})";
  EXPECT_EQ(find_reasoning(small.load(), "assistant\n"), Reasoning::kOptional);
  EXPECT_EQ(find_reasoning(small.load(), "<think>\n\n</think>\n\n"), Reasoning::kNever);
  EXPECT_EQ(special_markers(small.load(), kMayThink), std::vector<int32_t>{261});
  EXPECT_TRUE(special_markers(small.load(), kAsHermes).empty());
}

}  // namespace
}  // namespace shoal
