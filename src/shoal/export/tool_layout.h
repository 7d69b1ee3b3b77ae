// What a chat template writes around tools, calls and their results, found by rendering made-up
// conversations.
#pragma once

#include <compare>
#include <map>

#include "shoal/export/chat_layout.h"

namespace shoal {

// In a layout's texts, these stand for the list of tools and for the name of the tool that was called.
constexpr std::string_view kToolsPlaceholder = "The \"list\" of <all> Tools";
constexpr std::string_view kNamePlaceholder = "made_up_name";

// A call reaches from its name to the end of its arguments.
enum class ChatItem : uint8_t { start, question, answer, call, result, end };

struct ChatJoint {
  ChatItem before, after;
  bool is_late;  // `after` is the last question, or follows it

  auto operator<=>(const ChatJoint&) const = default;
};

struct ToolLayout {
  enum class Listing : uint8_t { none, tools, functions, typescript };  // the middle two as JSON

  std::map<ChatJoint, std::string> texts;  // only a question follows the start
  bool has_text_before_calls = false;
  Listing listing = Listing::none;
  std::string between_tools;
  std::string after_name;
  // Of arguments that are not JSON. The rest of their syntax is the CallFormat's.
  std::string after_key, between_arguments;
  std::string quote;
};

// For conversations with tools, under a template that has a format of calls. Nothing if it lists tools in
// another way, or does more than put fixed texts between the items.
std::optional<ToolLayout> find_tool_layout(const TextCodec& codec, bool with_system);

}  // namespace shoal
