// What a chat template writes around the messages, found by rendering made-up conversations.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shoal/text/text_codec.h"

namespace shoal {

// Stands for the system message in a layout's texts.
constexpr std::string_view kSystemPlaceholder = "The \"system\" & <its> Text";

// The last question is apart because some templates put the system message there.
struct ChatLayout {
  std::string before_only_question;
  std::string before_first_question;
  std::string before_answer;
  std::string before_later_question;
  std::string before_last_question;
  std::string ending;  // which opens the model's answer
  // Before an answer that opens the conversation, as a greeting does or as cutting a long chat may leave.
  // Where the template has no such conversations, it is that of an empty first question.
  std::string before_greeting;
};

// For conversations that start with a system message, or that have none. Nothing if the template does more
// than put fixed texts between the messages. Throws InputError if it refuses such conversations.
std::optional<ChatLayout> find_chat_layout(const TextCodec& codec, bool with_system);

}  // namespace shoal
