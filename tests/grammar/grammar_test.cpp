#include "shoal/grammar/grammar.h"

#include <algorithm>
#include <memory>

#include "grammar/grammar_fixture.h"
#include "shoal/jinja/text.h"
#include "shoal/text/reply_parser.h"

namespace shoal {
namespace {

using test::thinking_for;

TEST_F(GrammarTest, AnyJson) {
  expect(of("{}"), {"null", "-0.5e+10", R"({"a": [1, {"b": "c"}], "": true})", "[\n  1,\n  2\n]"},
         {"", "nul", "01", "1.", "+1", "[1,]", R"({"a"})", "{a: 1}", "1 1", "[   1]", "'a'"});
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  expect(of("true"), {nested(60)}, {nested(70)});
}

TEST_F(GrammarTest, StringsAreValidUnicodeAndCountCharacters) {
  expect(of(R"({"type": "string"})"), {R"("é😀\n\u00e9\ud83d\ude00<")"},
         {"\"\n\"", R"("\x")", R"("\ud83d")", R"("\ude00")", "\"\xC3\"", "\"\xED\xA0\x80\"", "\"\xC0\x80\""});
  expect(of(R"({"type": "string", "minLength": 2, "maxLength": 3})"), {R"("😀😀😀")", R"("\n\ud83d\ude00")"},
         {R"("😀")", R"("aaaa")", R"("\ud83d\ude00")"});
  EXPECT_FALSE(takes(of("{}"), {'"', kOtherSpecial, '"'}));
  expect(of(R"({"type": "string", "format": "date"})"), {R"("2024-02-29")", R"("2000-02-29")"},
         {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("2024-13-01")"});
}

TEST_F(GrammarTest, NumbersKeepTheirBounds) {
  const Grammar whole = of(R"({"type": "integer", "minimum": -12, "exclusiveMaximum": 105})");
  for (int number = -30; number < 130; ++number) {
    EXPECT_EQ(takes(whole, tokenizer.encode(std::to_string(number), false)), number >= -12 && number < 105)
        << number;
  }
  expect(whole, {}, {"1.5", "1e1", "-0"});
  expect(of(R"({"type": "number", "exclusiveMinimum": 0, "maximum": 2.5})"), {"0.001", "2", "2.50"},
         {"0", "0.0", "2.51", "-1", "1e3"});
}

TEST_F(GrammarTest, ArraysAndObjects) {
  expect(of(R"({"type": "array", "prefixItems": [{"type": "null"}], "items": {"type": "integer"},
                "minItems": 2, "maxItems": 3})"),
         {"[null, 1]", "[null,1,2]"}, {"[null]", "[1, 1]", "[null, 1, 2, 3]", "[null, null]"});
  expect(
      of(R"({"type": "object", "properties": {"a": {"const": 1}, "b": {"enum": ["x", null]}}, "required": ["b"]})"),
      {R"({"a": 1, "b": "x"})", R"({"b":null})"},
      {"{}", R"({"a": 1})", R"({"b": "y"})", R"({"b": "x", "c": 1})"});
  expect(
      of(R"({"type": "object", "properties": {"ab": {"type": "null"}}, "additionalProperties": {"const": 1}})"),
      {R"({"ab": null, "a": 1, "abc": 1})"}, {R"({"ab": 1})", R"({"a\u0062": 1})", R"({"c": 2})"});
}

TEST_F(GrammarTest, ReferencesAndAlternatives) {
  expect(of(R"({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]})"), {"[[null], []]"},
         {"[[1]]"});
  expect(
      of(R"({"$defs": {"n": {"type": "integer", "minimum": 2}}, "allOf": [{"$ref": "#/$defs/n"}, {"maximum": 3}]})"),
      {"2", "3"}, {"1", "4"});
  expect(of(R"({"oneOf": [{"type": "boolean"}, {"enum": [1, 2]}]})"), {"true", "2"}, {"3"});
}

TEST_F(GrammarTest, WhatCannotBeEnforcedIsRefusedByName) {
  EXPECT_INPUT_ERROR(of(R"({"properties": {"a": {"contains": {}}}})"), "#/properties/a: `contains`");
  EXPECT_INPUT_ERROR(of(R"({"type": "integer", "minimum": 2, "maximum": 1})"), "no JSON value satisfies");
  EXPECT_INPUT_ERROR(of(R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})"),
                     "no JSON value");
  EXPECT_INPUT_ERROR(of(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})"), "may overlap");
  EXPECT_INPUT_ERROR(of(R"({"allOf": [{"$ref": "#"}]})"), "circle");
  EXPECT_INPUT_ERROR(of(R"({"$ref": "other.json"})"), "must start with #");
  EXPECT_INPUT_ERROR(of(R"({"$ref": "#/$defs/gone"})"), "points at nothing");
  EXPECT_INPUT_ERROR(of(R"({"type": "text"})"), "`type` \"text\"");
  EXPECT_INPUT_ERROR(of("[]"), "an object or a boolean");
  EXPECT_INPUT_ERROR(Grammar::json_schema({{"const", std::string(300'000, 'a')}}, {}), "too large");
}

TEST_F(GrammarTest, ReasoningIsFreeAndComesFirst) {
  const Json schema = json(R"({"const": 1})");
  expect(Grammar::json_schema(schema, {Reasoning::kOptional}), {"1", "<think>\"<{</thin</think>\n\n1"},
         {"<think>1", "<think></think>2", "1<think></think>"});
  expect(Grammar::json_schema(schema, {Reasoning::kOpen}), {"so</think>1"}, {"1", "</think></think>1"});
}

constexpr std::string_view kAwkwardParameters = R"({"required": ["port", "mixed", "deep"], "properties": {
    "port": {"type": "string", "minLength": 1, "maxLength": 3},
    "mixed": {"anyOf": [{"type": "string", "maxLength": 1}, {"type": "integer", "minimum": 10, "maximum": 11}]},
    "deep": {"type": "object", "properties": {"list": {"type": "array", "minItems": 1, "maxItems": 1,
             "items": {"enum": ["it's", "a\\b", true]}}}, "required": ["list"]},
    "word": {"enum": ["1", "a'b", "c\"\n"]}}})";

bool keeps_awkward_parameters(const Json& arguments) {
  const auto is_among = [](const Json& value, const std::vector<Json>& list) {
    return std::ranges::count(list, value) > 0;
  };
  const auto characters = [](const Json& text) { return jinja::count_characters(text.get<std::string>()); };
  const Json& mixed = arguments.at("mixed");
  return is_among(characters(arguments.at("port")), {1, 2, 3}) &&
         (mixed.is_string() ? characters(mixed) <= 1 : is_among(mixed, {10, 11})) &&
         is_among(arguments.at("deep").at("list").at(0), {"it's", "a\\b", true}) &&
         is_among(arguments.value("word", Json("1")), {"1", "a'b", "c\"\n"});
}

TEST_F(GrammarTest, EveryRequiredCallIsOneThatTheParserReads) {
  tools[1]["function"]["parameters"] = json(kAwkwardParameters);
  for (const CallFormat& format : call_formats()) {
    const ReplyOptions options{.format = {&format, thinking_for(format).format},
                               .tools = std::make_shared<const Json>(tools)};
    for (const bool several : {false, true}) {
      const Grammar grammar = Grammar::calls({tools, format, several}, thinking_for(format));
      size_t most_calls = 0;
      for (int round = 0; round < (several ? 12 : 4); ++round) {
        const std::string text = random_reply(grammar).value_or("");
        const Reply reply = parse_reply(text, options);
        EXPECT_TRUE(reply.content.empty() && !reply.calls.empty()) << text;
        most_calls = std::max(most_calls, reply.calls.size());
        for (const ToolCall& call : reply.calls) {
          EXPECT_TRUE(call.name == "tide" ? keeps_awkward_parameters(json(call.arguments))
                                          : call.name + call.arguments == "ping{}")
              << text;
        }
      }
      EXPECT_EQ(most_calls > 1, several && format.repeat != CallFormat::Repeat::kNever) << format.name;
    }
  }
}

TEST_F(GrammarTest, ARequiredHarmonyCallMayFollowAThought) {
  const CallFormat& format = call_format("Harmony");
  const Thinking thinking = thinking_for(format, Reasoning::kOptional);
  const Json named = Json::array({tools[1]});
  const Grammar grammar = Grammar::calls({named, format, false}, thinking);
  const ReplyOptions options{.format = {&format, thinking.format}, .reasoning = Reasoning::kOptional};
  const std::string thought = "<|channel|>analysis<|message|>Hm to=functions.ping<|end|>";
  for (const std::string& start : {thought, std::string(" "), std::string("<|channel|>c")}) {
    for (int round = 0; round < 10; ++round) {
      const std::string text = random_reply(grammar, start).value_or("");
      const Reply reply = parse_reply(text, options);
      EXPECT_EQ(reply.reasoning + reply.content, start == thought ? "Hm to=functions.ping" : "") << text;
      ASSERT_EQ(reply.calls.size(), 1) << text;
      EXPECT_EQ(reply.calls[0].name, "tide");
      EXPECT_TRUE(json(reply.calls[0].arguments).contains("port"));
    }
  }
  expect(grammar, {}, {thought, thought + "<|start|>assistant<|channel|>final<|message|>Hi"});
}

TEST_F(GrammarTest, CallsMayBeWrittenAsTheTemplatesDo) {
  tools[1]["function"]["parameters"] =
      json(R"({"properties": {"s": {"type": "string"}, "b": {"type": "boolean"}}, "required": ["s"]})");
  const auto optional = [&](std::string_view name) {
    const CallFormat& format = call_format(name);
    Thinking thinking = thinking_for(format);
    thinking.reasoning = format.has_header() ? Reasoning::kOptional : Reasoning::kNever;
    return Grammar::calls_or_text({tools, format, true}, thinking);
  };
  expect(optional("Qwen XML"),
         {"<tool_call>\n<function=tide>\n<parameter=s>\n<a></par\n</parameter>\n<parameter=b>\nTrue\n</"
          "parameter>\n"
          "</function>\n</tool_call>\n"},
         {"<tool_call>\n<function=tide>\n</function>\n</tool_call>"});
  expect(optional("Gemma 4"), {R"(<|tool_call>call:tide{b:true,s:<|"|>"<|<|"|>}<tool_call|>)"},
         {R"(<|tool_call>call:tide{b:1,s:<|"|><|"|>}<tool_call|>)"});
  expect(optional("LFM"), {R"(So<|tool_call_start|>[tide(s='\'', b=True), ping()]<|tool_call_end|>)"},
         {"<|tool_call_start|>[tide(s='a'b')]<|tool_call_end|>"});
  expect(optional("DeepSeek V3.1"),
         {"<｜tool！ "
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>ping<｜tool▁sep｜>{}<｜tool▁call▁end｜><"
          "｜tool▁calls▁end｜>"},
         {"<｜tool▁calls▁begin｜>ping", "<\xEF\xBD"});
  expect(optional("Harmony"),
         {"<|channel|>final<|message|>Hi", " to=functions.ping<|channel|>commentary json<|message|>{}",
          "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary to=functions.ping "
          "<|constrain|>json<|message|>{}"},
         {"Hi", " to=functions.pong<|channel|>commentary json<|message|>{}"});
}

TEST_F(GrammarTest, WhatAFormatCannotWriteIsRefused) {
  const auto require = [&](std::string_view text) {
    return Grammar::calls({json(text), call_format("LFM"), true}, {});
  };
  EXPECT_INPUT_ERROR(require(R"x([{"name": "f(x)"}])x"), "cannot be written in the LFM format");
  EXPECT_INPUT_ERROR(require(R"([{"name": "f", "parameters": {"properties": {"a=b": {}}}}])"), "\"a=b\"");
  EXPECT_INPUT_ERROR(require(R"([{"name": "f", "parameters": {"const": {}}}])"), "`const`");
  tools[0]["parameters"] = json(R"({"properties": {"a": {"type": "string", "pattern": "<"}}})");
  EXPECT_INPUT_ERROR(Grammar::calls({tools, call_format("GLM"), true}, {}),
                     "#/properties/a: no string that can be written in the GLM format");
}

TEST_F(GrammarTest, AnOptionalCallMustBeValidOnceBegun) {
  const auto optional = [&](std::string_view name) {
    return Grammar::calls_or_text({tools, call_format(name), true}, {});
  };
  expect(optional("Hermes"),
         {"", "a <tool", R"(So: <tool_call>{"name": "ping", "arguments": {}}</tool_call>)"},
         {"<tool_call>", R"(a<<tool_call>{"name": "tide", "arguments": {}}</tool_call>)"});
  expect(optional("Llama 3"), {"<b>{}", R"({"name": "ping", "parameters": {}})"},
         {R"({"name": "pong", "parameters": {}})", "\t{}", "<|python_tag|>1"});
  expect(optional("Mistral"), {"[1]", R"([TOOL_CALLS][{"name": "ping", "arguments": {}}])"},
         {"a[TOOL_CALLS][]"});
  expect(Grammar::calls_or_json({tools, call_format("Hermes"), false}, json(R"({"const": 1})"), {}),
         {"1", R"(<tool_call>{"name": "ping", "arguments": {}}</tool_call>)"}, {"2", "text"});
}

}  // namespace
}  // namespace shoal
