// The many ways in which data sets and clients write a conversation, reduced to OpenAI's.
// Training, `generate` and serving all read conversations through here.
#pragma once

#include "shoal/base/json_fwd.h"

namespace shoal::chat {

// Each message then has a `role`, which is system, user, assistant or tool wherever it means one of them, and
// may have:
//
//   content             text; any JSON, in a tool's result; or, if only some of it is to be trained,
//                       a list of {"text", "weight"}
//   reasoning_content   text
//   tool_calls          a list of {"type": "function", "function": {"name", "arguments"}}
//   weight              0 or 1
//
// Keys that mean nothing here stay as they are; null ones go. A second call changes nothing.
// Throws InputError, naming the message, for one that cannot be read whole.
Json standard_messages(const Json& given);

// Null, or a list of {"type": "function", "function": {...}}. `given` may be a string of JSON.
Json standard_tools(const Json& given);

// Whether a standard message is an answer to learn.
bool is_answer(const Json& message);

// The text of a standard message.
std::string text_of(const Json& message);

// Whether it is a key of a standard message that shoal itself reads, or one that only ties calls to results.
bool is_standard_key(std::string_view key);

}  // namespace shoal::chat
