// A conversation as templates are shown it, with each piece of the user's text numbered.
#pragma once

#include <optional>

#include "shoal/base/json_fwd.h"
#include "shoal/jinja/value.h"

namespace shoal::chat {

// Something of the user's that should reach the text. Its number is the `source` of its foreign bytes.
struct Source {
  enum class Kind : uint8_t { other, content, reasoning, call, key, tool };

  Kind kind = Kind::other;
  size_t message = 0;  // index
  bool is_target = false;
  std::string name;    // of the call, key or tool
  jinja::Value value;  // what must be written
};

struct Conversation {
  jinja::Items messages;        // each tagged with its index
  std::vector<size_t> answers;  // the messages to train on
  jinja::Value tools = jinja::Value::none();
  std::vector<Source> sources = {{}};  // 0 stands for what is not followed, such as ids
  size_t added_messages = 0;           // how many at the start are not the user's
};

// The form in which a template needs a message's calls.
struct CallShape {
  bool as_text = false;             // written into its content, in the Hermes style
  bool has_text_arguments = false;  // strings of JSON, not objects
  bool has_null_content = false;    // null in place of ""
};

// Takes standard messages and tools (messages.h). Everything the user wrote is marked as foreign. `system`
// goes first if there is no system message. Throws InputError, naming the message, if a call's arguments are
// not JSON.
Conversation make_conversation(const Json& messages, const Json& tools,
                               const std::optional<std::string>& system, CallShape shape = {});

// A user's message that belongs to no conversation, to put before an answer that is rendered alone.
jinja::Value probe_question();

// Undefined if the dict lacks it.
jinja::Value field(const jinja::Value& dict, std::string_view name);

}  // namespace shoal::chat
