// Finds the answers in a rendered conversation, under any template and with no help from it.
#pragma once

#include <functional>
#include <span>

#include "shoal/jinja/template.h"
#include "shoal/text/chat/conversation.h"

namespace shoal::chat {

using Render =
    std::function<jinja::Rendering(std::span<const jinja::Value> messages, bool add_generation_prompt)>;

struct TrainingText {
  jinja::Text text;
  std::vector<jinja::Span> answers;  // in order, each with the end of its turn
  std::vector<jinja::Span> context;  // parts of those that are not to be trained
  size_t prompt_size = 0;  // up to here the text is the prompt that serving would give the last answer
};

// Renders a fixed number of times if the template loops over the messages, and otherwise twice for each
// answer.
TrainingText find_answers(const Conversation& conversation, const Render& render);

}  // namespace shoal::chat
