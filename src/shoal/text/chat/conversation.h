// A conversation in the one shape that templates are shown.
#pragma once

#include <optional>

#include "shoal/base/json_fwd.h"
#include "shoal/text/jinja/value.h"

namespace shoal::chat {

struct Conversation {
  jinja::Items messages;        // each tagged with its index
  std::vector<size_t> answers;  // the messages to train on
  jinja::Value tools = jinja::Value::none();
};

// Everything the user wrote is marked as foreign. `system` goes first if there is no system message.
// Throws InputError, naming the message, if the shape is wrong.
Conversation normalize(const Json& messages, const Json& tools, const std::optional<std::string>& system);

// A question and its answer, for finding out how a template writes turns.
Conversation probe_conversation();

// Undefined if the dict lacks it.
jinja::Value field(const jinja::Value& dict, std::string_view name);

}  // namespace shoal::chat
