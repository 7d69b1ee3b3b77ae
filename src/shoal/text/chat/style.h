// How a chat template writes turns, found by rendering a few short conversations.
#pragma once

#include "shoal/text/chat/accounting.h"
#include "shoal/text/chat/renderer.h"

namespace shoal::chat {

struct Style {
  Style(const Renderer& renderer, const Tokenizer& tokenizer, std::span<const TokenId> stop_tokens);

  TemplateHabits habits;
  // The tokens that give a conversation its structure, and so stay text inside a message. Sorted.
  std::vector<TokenId> turn_markers;
  // What stands between a question and its answer, without white space around it.
  std::string answer_opener;
  bool writes_system = false;
};

// The added token that the template writes after an answer.
std::optional<TokenId> find_end_of_turn(const Renderer& renderer, const Tokenizer& tokenizer);

}  // namespace shoal::chat
