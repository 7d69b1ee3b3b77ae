#include "shoal/api/batch/wire_form.h"

#include <deque>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/data/pipeline/conversation.h"
#include "shoal/data/readers/names.h"

namespace shoal::batch {
namespace {

// A tool or a call. A call's id stays outside.
Json with_function_wrapped(Json item) {
  if (!item.is_object() || (item.contains("type") && item["type"] != "function")) return item;
  if (item.contains("function")) {
    item["type"] = "function";
    return item;
  }
  Json wrapped = {{"type", "function"}};
  if (item.contains("id")) wrapped["id"] = item["id"];
  item.erase("id");
  item.erase("type");
  wrapped["function"] = std::move(item);
  return wrapped;
}

bool is_list_of_parts(const Json& content) {
  return content.is_array() && !content.empty() && member(content[0], "type") == "text";
}

// Returns the calls' ids. `count` is of the conversation's calls so far.
std::deque<Json> mend_calls(Json& calls, int& count) {
  if (calls.is_string() && Json::accept(calls.get_ref<const std::string&>()))
    calls = parse_json(calls.get<std::string>(), "`tool_calls`");
  std::deque<Json> ids;
  for (Json& call : calls) {
    call = with_function_wrapped(std::move(call));
    if (!member(call, "function").is_object()) continue;
    Json& arguments = call["function"]["arguments"];
    if (!arguments.is_string()) arguments = arguments.is_null() ? "{}" : dump_json(arguments);
    if (call["id"].is_null()) call["id"] = fmt::format("made{:05}", ++count);  // nine, as Mistral insists
    ids.push_back(call["id"]);
  }
  return ids;
}

}  // namespace

Json tools_in_wire_form(const Json& tools) {
  if (tools.is_null()) return Json::array();
  if (tools.is_string()) {
    const auto& text = tools.get_ref<const std::string&>();
    return tools_in_wire_form(strip_blanks(text).empty() ? Json() : parse_json(text, "`tools`"));
  }
  if (!tools.is_array()) fail_input("`tools` must be a list, not {}", tools.type_name());
  Json wrapped = Json::array();
  for (const Json& tool : tools) wrapped.push_back(with_function_wrapped(tool));
  return wrapped;
}

Json messages_in_wire_form(Json messages) {
  int made_ids = 0;
  std::deque<Json> unanswered;
  for (Json& message : messages) {
    Json kept = Json::object();
    for (const auto& [key, value] : message.items()) {
      if (key != "weight" && !value.is_null() && !(key == "tool_calls" && value.empty())) kept[key] = value;
    }
    message = std::move(kept);
    if (message.contains("tool_calls")) {
      unanswered = mend_calls(message["tool_calls"], made_ids);
    } else if (!message.contains("content")) {
      message["content"] = "";
    }
    if (message["role"] != "tool") continue;
    Json& content = message["content"];
    if (!content.is_string() && !is_list_of_parts(content)) content = dump_json(content);
    if (unanswered.empty()) continue;
    if (!message.contains("tool_call_id")) message["tool_call_id"] = unanswered.front();
    unanswered.pop_front();
  }
  return messages;
}

}  // namespace shoal::batch
