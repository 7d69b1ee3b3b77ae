#include "shoal/text/reply_parser.h"

#include <map>
#include <memory>
#include <random>

#include "shoal/base/json.h"
#include "shoal/text/text_codec.h"
#include "small_tokenizers.h"

namespace shoal {
namespace {

ReplyOptions reading_as(std::string_view calls, std::string_view thought = "") {
  ReplyOptions options{.format = {&call_format(calls)}};
  for (const ThoughtFormat* format : thought_formats()) {
    if (format->close != thought) continue;
    options.format.thought = format;
    options.reasoning = Reasoning::kOptional;
  }
  options.tools = std::make_shared<const Json>(parse_json(R"([{"function": {"name": "f", "parameters": {
      "$defs": {"word": {"enum": ["1", "2"]}},
      "properties": {"s": {"type": "string"}, "n": {"type": "integer"}, "e": {"$ref": "#/$defs/word"},
                     "u": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}])",
                                                          "test"));
  return options;
}

const ReplyOptions kAsHermes = reading_as("Hermes");
const ReplyOptions kAsLlama = reading_as("Llama 3");
const ReplyOptions kAsMistral = reading_as("Mistral");
const ReplyOptions kMayThink = reading_as("Hermes", kThinkClose);
const ReplyOptions kIsThinking{.reasoning = Reasoning::kOpen};

// Of a reply whose calls are all well formed.
void expect_same_when_streamed(std::string_view text, ReplyOptions options, const Reply& whole) {
  if (whole.calls.empty() || !whole.content.empty()) return;
  options.streams_calls = true;
  ReplyParser parser(options);
  Reply joined;
  for (size_t at = 0, end = 1; at < text.size(); at = end++) {
    while (end < text.size() && (text[end] & 0xc0) == 0x80) ++end;
    joined += parser.push(text.substr(at, end - at));
  }
  EXPECT_TRUE((joined += parser.finish()) == whole) << text << " when streamed";
}

// "(reasoning)content|name{arguments}", having checked that no cut of the text changes it.
std::string reading_of(std::string_view text, const ReplyOptions& options) {
  const Reply whole = parse_reply(text, options);
  for (size_t size = 1; size < text.size(); size += 3) {
    ReplyParser parser(options);
    Reply joined;
    for (size_t at = 0; at < text.size(); at += size) joined += parser.push(text.substr(at, size));
    EXPECT_TRUE((joined += parser.finish()) == whole) << text << " in pieces of " << size;
  }
  expect_same_when_streamed(text, options, whole);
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

TEST(ReplyParserTest, AStreamedCallComesAsItIsWritten) {
  ReplyOptions options = kAsHermes;
  options.streams_calls = true;
  ReplyParser parser(options);
  Reply joined;
  const auto arguments_after = [&](std::string_view text) {
    joined += parser.push(text);
    return joined.calls.empty() ? "none" : joined.calls.back().arguments;
  };
  EXPECT_EQ(arguments_after(R"(<tool_call>{"name": "f)"), "none");
  EXPECT_EQ(arguments_after(R"(", "arguments": {"s": "Bre)"), R"({"s":"Bre)");
  EXPECT_EQ(arguments_after(R"(st\u00)"), R"({"s":"Brest)");
  EXPECT_EQ(arguments_after(R"(e9", "n": 12}}</tool_call>)"), R"({"s":"Bresté","n":12})");
  EXPECT_EQ(arguments_after(R"(<tool_call>{"name": "f", "arguments": {"s": "cut)"), R"({"s":"cut)");
  joined += parser.finish();
  EXPECT_EQ(joined.calls.size(), 2);
  EXPECT_EQ(joined.content, "");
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

TEST(ReplyParserTest, BareValuesAreTypedByTheSchema) {
  const auto read = [](const std::string& key, const std::string& value) {
    return reading_of("<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
                          "\n</parameter>\n</function>\n</tool_call>",
                      reading_as("Qwen XML"));
  };
  EXPECT_EQ(read("s", "12"), R"(|f{"s":"12"})");
  EXPECT_EQ(read("s", "\n <b>\"x\"\n"), R"(|f{"s":"\n <b>\"x\"\n"})");
  EXPECT_EQ(read("s", ""), R"(|f{"s":""})");
  EXPECT_EQ(read("n", "12"), R"(|f{"n":12})");
  EXPECT_EQ(read("n", "12 or so"), R"(|f{"n":"12 or so"})");
  EXPECT_EQ(read("e", "1"), R"(|f{"e":"1"})");
  EXPECT_EQ(read("u", "None"), R"(|f{"u":null})");
  EXPECT_EQ(read("u", "true"), R"(|f{"u":"true"})");
  EXPECT_EQ(read("x", "['a', False, {'k': \"</parameter>\"}]"),
            R"(|f{"x":["a",false,{"k":"</parameter>"}]})");
  EXPECT_EQ(read("x", "007"), R"(|f{"x":"007"})");
  EXPECT_EQ(read("x", "['it"), R"(|f{"x":"['it"})");
}

TEST(ReplyParserTest, PythonCalls) {
  const auto read = [](const std::string& calls) {
    return reading_of("<|tool_call_start|>[" + calls + "]<|tool_call_end|>", reading_as("LFM"));
  };
  EXPECT_EQ(read(R"(f(s='\x41\u00e9\ud83d\ude00\d\'', t=(1, -2e-3,), u=None,), a.b())"),
            R"(|f{"s":"Aé😀\\d'","t":[1,-0.002],"u":null}|a.b{})");
  for (const std::string& bad : {std::string("f(1)"), std::string("f(x=y)"), std::string(R"(f(x='\ud83d'))"),
                                 "f(x=" + std::string(130, '[') + std::string(130, ']') + ")"})
    EXPECT_EQ(read(bad), "<|tool_call_start|>[" + bad + "]<|tool_call_end|>");
}

TEST(ReplyParserTest, Channels) {
  const ReplyOptions harmony = reading_as("Harmony", "<|end|>");
  EXPECT_EQ(
      reading_of("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary<|message|>"
                 "Wait<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json"
                 R"(<|message|>{"n": 1})",
                 harmony),
      R"((Hm)Wait|f{"n":1})");
  EXPECT_EQ(reading_of("<|channel|>commentary to=functions.f json<|message|>{}", harmony), "|f{}");
  EXPECT_EQ(reading_of("<|channel|>final <|constrain|>json<|message|>{}", harmony), "{}");
  EXPECT_EQ(reading_of("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>fi", harmony),
            "(Hm)");
  EXPECT_EQ(reading_of("to=5 has no header", harmony), "to=5 has no header");
  const ReplyOptions muse = reading_as("Muse", "<|eom|>");
  EXPECT_EQ(reading_of(" to=self<|message|>a<|eom|><|start|>assistant to=self<|message|>b<|eom|>"
                       "<|start|>assistant to=user<|message|>Yes",
                       muse),
            "(a\nb)Yes");
}

TEST(ReplyParserTest, ACallThatIsCutOffIsNeverAShorterCall) {
  const std::map<std::string, std::string> replies = {
      {"Qwen XML",
       "<tool_call><function=f><parameter=n>12</parameter><parameter=s>x</parameter></function></tool_call>"},
      {"GLM",
       "<tool_call>f<arg_key>n</arg_key><arg_value>12</arg_value><arg_key>s</arg_key><arg_value>x</"
       "arg_value></tool_call>"},
      {"Gemma 4", R"(<|tool_call>call:f{n:12,s:<|"|>x<|"|>}<tool_call|>)"},
      {"OLMo 3", R"(<function_calls>f(n=12, s="x")</function_calls>)"},
      {"Mistral [ARGS]", R"([TOOL_CALLS]f[ARGS]{"n": 12, "s": "x"})"}};
  const std::string call = R"(|f{"n":12,"s":"x"})";
  for (const auto& [format, text] : replies) {
    const ReplyOptions options = reading_as(format);
    EXPECT_EQ(reading_of(text, options), call);
    for (size_t size = 0; size < text.size(); ++size) {
      const Reply reply = parse_reply(text.substr(0, size), options);
      EXPECT_EQ(reply.content, reply.calls.empty() ? text.substr(0, size) : "");
      for (const ToolCall& read : reply.calls) EXPECT_EQ("|" + read.name + read.arguments, call);
    }
  }
  EXPECT_EQ(reading_of("<function_calls>f()\ng(n=1", reading_as("OLMo 3")), "g(n=1|f{}");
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
  EXPECT_NE(calls[0].id, parse_reply(text, {.format = kAsLlama.format, .id_seed = 1}).calls[0].id);
}

TEST(ReplyParserTest, AnyMixOfFragmentsReadsTheSameInAnyPieces) {
  const std::vector<std::string_view> fragments = {kThinkOpen,
                                                   kThinkClose,
                                                   kHermesOpen,
                                                   kHermesClose,
                                                   "<|python_tag|>",
                                                   "[TOOL_CALLS]",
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
       std::map<std::string, std::string_view>{{"Qwen-Qwen2.5-7B-Instruct", "Hermes"},
                                               {"Qwen-Qwen3-0.6B", "Hermes"},
                                               {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "Hermes"},
                                               {"meta-llama-Llama-3.1-8B-Instruct", "Llama 3"},
                                               {"meta-llama-Llama-3.2-3B-Instruct", "Llama 3"},
                                               {"mistralai-Mistral-Nemo-Instruct-2407", "Mistral"},
                                               {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "DeepSeek V3"},
                                               {"google-gemma-2-2b-it", ""}}) {
    SCOPED_TRACE(name);
    const TextCodec codec = TextCodec::load(
        folder.path(), {.template_text = read_file(test::shared_data() / "templates" / (name + ".jinja"))});

    EXPECT_EQ(codec.reply_format().calls, style.empty() ? nullptr : &call_format(style));
    if (style.empty()) continue;
    const std::string answer =
        codec.render(answered, tools, false).substr(codec.render(question, tools, style == "Llama 3").size());
    const std::string reading = reading_of(answer, reading_as(style, kThinkClose));
    EXPECT_TRUE(reading.ends_with(R"(|tide{"port":"Brest"})")) << reading;
  }
}

TEST(ReplyFormatTest, ATemplateMayAskForCallsThatItCannotWrite) {
  const test::TempDir folder;
  folder.write("tokenizer.json", test::byte_level_tokenizer().json());
  const auto style_of = [&](const char* text) {
    return TextCodec::load(folder.path(), {.template_text = text}).reply_format().calls;
  };
  EXPECT_EQ(style_of("{{ tools | tojson }} Use <tool_call>."), &call_format("Hermes"));
  EXPECT_EQ(style_of("{{ tools | tojson }}"), nullptr);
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
