// Builds OpenAI-shaped messages from the ways datasets write conversations.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "shoal/base/json_fwd.h"

namespace shoal {

// The value of a key; null if it is absent or `object` is not an object.
const Json& member(const Json& object, std::string_view key);

// A string, or a number or truth value as written; "" if absent. Throws InputError for a list or an object.
std::string text_member(const Json& object, std::string_view key);

// The methods throw InputError for a malformed turn. `column` is for their messages.
class Conversation {
 public:
  Conversation();
  ~Conversation();
  Conversation(Conversation&&) noexcept;

  bool empty() const;

  void add(std::string_view role, std::string_view content);
  // Turns as {"role", "content"} or as ShareGPT's {"from", "value"}.
  void add_turns(const Json& turns, std::string_view column);
  // Alpaca's earlier [instruction, output] pairs; may be null.
  void add_history(const Json& history);

  // They become context rather than targets.
  void ignore_answers_so_far();

  // The messages, led by `system` unless it is empty or they have their own.
  Json finish(std::string_view system);

 private:
  void add_share_gpt_turn(const Json& turn);
  void add_tool_calls(const Json& value);

  std::unique_ptr<Json> messages_;
  size_t calls_ = 0;
  size_t answered_calls_ = 0;
};

}  // namespace shoal
