#include "shoal/jobs/batch/wire_form.h"

#include <fmt/format.h>

#include <deque>

#include "shoal/base/json.h"
#include "shoal/text/chat/messages.h"

namespace shoal::batch {
namespace {

// Returns the calls' ids. `count` is of the conversation's calls so far.
std::deque<Json> mend_calls(Json& calls, int& count) {
  std::deque<Json> ids;
  for (Json& call : calls) {
    Json& arguments = call["function"]["arguments"];
    if (!arguments.is_string()) arguments = dump_json(arguments);
    if (call["id"].is_null()) call["id"] = fmt::format("made{:05}", ++count);  // nine, as Mistral insists
    ids.push_back(call["id"]);
  }
  return ids;
}

}  // namespace

Json messages_in_wire_form(Json messages) {
  int made_ids = 0;
  std::deque<Json> unanswered;
  for (Json& message : messages) {
    message.erase("weight");
    if (message.contains("content") || !message.contains("tool_calls"))
      message["content"] = chat::text_of(message);
    if (message.contains("tool_calls")) unanswered = mend_calls(message["tool_calls"], made_ids);
    if (message["role"] != "tool" || unanswered.empty()) continue;
    if (!message.contains("tool_call_id")) message["tool_call_id"] = unanswered.front();
    unanswered.pop_front();
  }
  return messages;
}

}  // namespace shoal::batch
