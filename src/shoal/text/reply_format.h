// How a model writes its tool calls and its reasoning.
#pragma once

#include <cstdint>
#include <string_view>

#include "shoal/text/text_codec.h"

namespace shoal {

enum class ToolStyle : uint8_t {
  kNone,     // the template writes no calls, or writes them in a way that is not known here
  kHermes,   // <tool_call>{"name": ..., "arguments": ...}</tool_call>, also Qwen's
  kLlama3,   // {"name": ..., "parameters": ...}, perhaps after <|python_tag|>
  kMistral,  // [TOOL_CALLS] [{"name": ..., "arguments": ..., "id": ...}]
};

enum class Reasoning : uint8_t {
  kNever,     // <think> is ordinary text
  kOptional,  // the reply may start with <think>
  kOpen,      // the prompt ended with <think>, so the reply starts as reasoning
};

constexpr std::string_view kThinkOpen = "<think>";
constexpr std::string_view kThinkClose = "</think>";
constexpr std::string_view kHermesOpen = "<tool_call>";
constexpr std::string_view kHermesClose = "</tool_call>";
constexpr std::string_view kLlamaOpen = "<|python_tag|>";
constexpr std::string_view kMistralOpen = "[TOOL_CALLS]";
constexpr size_t kCallIdSize = 9;

// The marker before a call; "" for kNone.
std::string_view call_opener(ToolStyle style);

// For the reply to `prompt`, the rendered text; only its end matters. A model thinks if <think> is one of its
// tokens, unless the prompt ends with a closed block, as Qwen3's does with `enable_thinking` off.
Reasoning find_reasoning(const Tokenizer& tokenizer, std::string_view prompt);

}  // namespace shoal
