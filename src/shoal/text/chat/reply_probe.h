// Learns from a chat template how its model writes tool calls and reasoning.
#pragma once

#include <string>
#include <vector>

#include "shoal/text/chat/renderer.h"
#include "shoal/text/reply_format.h"

namespace shoal::chat {

struct ReplyHabits {
  ReplyFormat format;
  CallShape shape;
  std::vector<std::string> call_endings;  // the markers that follow a turn's last call
};

// The format of calls is the first in the table that reads back a call that the template wrote. There is none
// with no template, or a broken one.
ReplyHabits find_reply_habits(const Renderer& renderer, const Tokenizer& tokenizer);

}  // namespace shoal::chat
