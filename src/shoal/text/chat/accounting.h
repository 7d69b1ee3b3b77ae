// Which of a conversation's pieces reached the rendered text, and whether it matters that one did not.
#pragma once

#include <string>
#include <vector>

#include "shoal/jinja/template.h"
#include "shoal/text/chat/conversation.h"

namespace shoal::chat {

constexpr const char* kLaterMessagesNote = "messages after the last answer are left out";

// What a template leaves out by design.
struct TemplateHabits {
  jinja::Spelling spelling;
  bool knows_reasoning = false;           // so it drops that of earlier turns on purpose
  bool writes_text_beside_calls = false;  // in the last turn, and likewise
};

struct Account {
  // The first piece that should have been written, and was not. It is the conversation's.
  const Source* lost = nullptr;
  std::vector<std::string> notes;  // what was left out by design, each a phrase that suits any row
};

// For the prompt of an answer. The model's own earlier words are the template's to keep or drop.
Account account_for_prompt(const Conversation& conversation, const jinja::Text& text,
                           const TemplateHabits& habits);

// For a training example. With `drops_reasoning`, the user has asked for answers without it.
Account account_for_training(const Conversation& conversation, const jinja::Text& text,
                             const TemplateHabits& habits, bool drops_reasoning);

// "the reasoning of message 2"
std::string describe(const Source& source, const Conversation& conversation);

}  // namespace shoal::chat
