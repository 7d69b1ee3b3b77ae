#include "shoal/text/reply_format.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

constexpr ThoughtFormat kMistralThought{.open = "[THINK]", .close = "[/THINK]"};
constexpr ThoughtFormat kGemmaThought{.open = "<|channel>thought", .close = "<channel|>"};
constexpr ThoughtFormat kHarmonyChannels{.open = "<|channel|>analysis<|message|>",
                                         .close = "<|end|>",
                                         .next_message = "<|start|>assistant",
                                         .answer = "<|channel|>final<|message|>",
                                         .aside = "<|channel|>commentary<|message|>"};
constexpr ThoughtFormat kMuseChannels{.open = " to=self<|message|>",
                                      .close = "<|eom|>",
                                      .next_message = "<|start|>assistant",
                                      .answer = " to=user<|message|>",
                                      .aside = " to=commentary<|message|>"};
constexpr std::array kThoughtFormats = {&kThinkTags, &kMistralThought, &kGemmaThought, &kHarmonyChannels,
                                        &kMuseChannels};

// A token that stands inside DeepSeek's tags.
constexpr std::string_view kDsmlMarker = "｜DSML｜";

constexpr CallFormat liquid_format(std::string_view quote) {
  return {.name = "LFM",
          .syntax = CallFormat::Syntax::kPython,
          .repeat = CallFormat::Repeat::kSameBlock,
          .opener = "<|tool_call_start|>",
          .list_open = "[",
          .after_name = "(",
          .key_close = "=",
          .quote = quote,
          .comma = ", ",
          .call_close = ")",
          .separator = ", ",
          .list_close = "]",
          .closer = "<|tool_call_end|>"};
}

constexpr std::array kCallFormats = {
    CallFormat{.name = "Hermes",
               .syntax = CallFormat::Syntax::kObject,
               .opener = kHermesOpen,
               .list_open = "\n",
               .call_open = R"({"name": )",
               .after_name = R"(, "arguments": )",
               .call_close = "}",
               .separator = "\n",
               .list_close = "\n",
               .closer = kHermesClose},
    CallFormat{.name = "Mistral",
               .syntax = CallFormat::Syntax::kObject,
               .repeat = CallFormat::Repeat::kSameBlock,
               .opener = "[TOOL_CALLS]",
               .list_open = " [",
               .call_open = R"({"name": )",
               .after_name = R"(, "arguments": )",
               .call_close = "}",
               .separator = ", ",
               .list_close = "]",
               .may_have_id = true},
    CallFormat{.name = "Llama 3",
               .syntax = CallFormat::Syntax::kObject,
               .repeat = CallFormat::Repeat::kNever,
               .opener = "<|python_tag|>",
               .call_open = R"({"name": )",
               .after_name = R"(, "parameters": )",
               .call_close = "}",
               .may_be_bare = true},
    CallFormat{.name = "Mistral [ARGS]", .opener = "[TOOL_CALLS]", .after_name = "[ARGS]"},
    CallFormat{.name = "Qwen XML",
               .syntax = CallFormat::Syntax::kTags,
               .opener = kHermesOpen,
               .list_open = "\n",
               .call_open = "<function=",
               .after_name = ">\n",
               .key_open = "<parameter=",
               .key_close = ">",
               .padding = "\n",
               .value_close = "</parameter>",
               .comma = "\n",
               .call_close = "\n</function>",
               .separator = "\n",
               .list_close = "\n",
               .closer = kHermesClose},
    CallFormat{.name = "GLM",
               .syntax = CallFormat::Syntax::kTags,
               .opener = kHermesOpen,
               .after_name = "\n",
               .key_open = "<arg_key>",
               .key_close = "</arg_key>\n<arg_value>",
               .value_close = "</arg_value>",
               .comma = "\n",
               .call_close = "\n</tool_call>",
               .separator = "\n"},
    CallFormat{.name = "Gemma 4",
               .syntax = CallFormat::Syntax::kGemma,
               .opener = "<|tool_call>",
               .call_open = "call:",
               .after_name = "{",
               .key_close = ":",
               .quote = R"(<|"|>)",
               .comma = ",",
               .call_close = "}",
               .closer = "<tool_call|>"},
    CallFormat{.name = "Harmony",
               .repeat = CallFormat::Repeat::kNever,
               // The template's, and the one that gpt-oss prefers.
               .headers = {{{" to=functions.", "<|channel|>commentary json<|message|>"},
                            {"<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"}}}},
    CallFormat{.name = "Muse",
               .syntax = CallFormat::Syntax::kTags,
               .headers = {{{" to=", kHeaderEnd}}},
               .opener = "<atem:function_calls>",
               .list_open = "\n",
               .call_open = R"(<atem:invoke name=")",
               .after_name = "\">\n",
               .key_open = R"(<atem:parameter name=")",
               .key_close = R"(">)",
               .value_close = "</atem:parameter>",
               .comma = "\n",
               .call_close = "\n</atem:invoke>",
               .list_close = "\n",
               .closer = "</atem:function_calls>"},
    liquid_format(""),
    // Some of its templates put a string between quotes as it is.
    liquid_format("'"),
    liquid_format("\""),
    CallFormat{.name = "OLMo 3",
               .syntax = CallFormat::Syntax::kPython,
               .repeat = CallFormat::Repeat::kSameBlock,
               .opener = "<function_calls>",
               .after_name = "(",
               .key_close = "=",
               .comma = ", ",
               .call_close = ")",
               .separator = "\n",
               .closer = "</function_calls>"},
    CallFormat{.name = "DeepSeek V3",
               .repeat = CallFormat::Repeat::kSameBlock,
               .opener = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
               .after_name = "\n```json\n",
               .call_close = "\n```<｜tool▁call▁end｜>",
               .separator = "\n",
               .closer = "<｜tool▁calls▁end｜>"},
    CallFormat{.name = "DeepSeek V3.1",
               .repeat = CallFormat::Repeat::kSameBlock,
               .opener = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>",
               .after_name = "<｜tool▁sep｜>",
               .call_close = "<｜tool▁call▁end｜>",
               .closer = "<｜tool▁calls▁end｜>"},
    CallFormat{.name = "DeepSeek DSML",
               .syntax = CallFormat::Syntax::kTags,
               .repeat = CallFormat::Repeat::kSameBlock,
               .opener = "<｜DSML｜ calls>",
               .list_open = "\n",
               .call_open = R"(<｜DSML｜ invoke name=")",
               .after_name = "\">\n",
               .key_open = R"(<｜DSML｜ parameter name=")",
               .key_close = R"(" string="true">)",
               .typed_key_close = R"(" string="false">)",
               .value_close = "</｜DSML｜ parameter>",
               .comma = "\n",
               .call_close = "\n</｜DSML｜ invoke>",
               .separator = "\n",
               .list_close = "\n",
               .closer = "</｜DSML｜ calls>"},
};

// What stands in angle or square brackets, with them.
std::vector<std::string_view> bracketed_parts(std::initializer_list<std::string_view> texts) {
  std::vector<std::string_view> parts;
  for (const std::string_view text : texts) {
    if (text.find(kDsmlMarker) != std::string::npos) parts.push_back(kDsmlMarker);
    for (size_t at = text.find_first_of("<["); at != std::string::npos;
         at = text.find_first_of("<[", at + 1)) {
      const size_t end = text.find(text[at] == '<' ? '>' : ']', at);
      if (end != std::string::npos) parts.push_back(text.substr(at, end + 1 - at));
    }
  }
  return parts;
}

}  // namespace

std::span<const CallFormat> call_formats() { return kCallFormats; }

const CallFormat& call_format(std::string_view name) {
  for (const CallFormat& format : kCallFormats) {
    if (format.name == name) return format;
  }
  fail("no format of calls is named {}", name);
}

std::span<const ThoughtFormat* const> thought_formats() { return kThoughtFormats; }

std::vector<std::string_view> markers_in(const CallFormat& format) {
  const auto& [first, second] = format.headers;
  return bracketed_parts({first.before, first.after, second.before, second.after, format.opener,
                          format.call_open, format.after_name, format.key_open, format.key_close,
                          format.quote, format.value_close, format.call_close, format.closer});
}

std::vector<std::string_view> markers_in(const ThoughtFormat& format) {
  return bracketed_parts({format.open, format.close, format.next_message});
}

Reasoning find_reasoning(const Tokenizer& tokenizer, std::string_view prompt, const ThoughtFormat& thought) {
  if (thought.has_channels()) return Reasoning::kOptional;
  prompt = without_blanks(prompt);
  if (prompt.ends_with(thought.open)) return Reasoning::kOpen;
  const bool is_known = thought.open != kThinkOpen || tokenizer.token_id(kThinkOpen);
  return is_known && !prompt.ends_with(thought.close) ? Reasoning::kOptional : Reasoning::kNever;
}

}  // namespace shoal
