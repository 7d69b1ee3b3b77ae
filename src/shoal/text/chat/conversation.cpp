#include "shoal/text/chat/conversation.h"

#include <algorithm>
#include <array>

#include "shoal/text/jinja/from_json.h"

namespace shoal::chat {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::Origin;
using jinja::Text;
using jinja::Type;
using jinja::Value;

void put(Entries& entries, std::string_view name, Value value) {
  set_entry(entries, Value::string(name), std::move(value));
}

Value plain_message(std::string_view role, std::string_view content, int tag) {
  Entries entries;
  put(entries, "role", Value::string(role));
  put(entries, "content", Value(Text::from_outside(content)));
  return Value(std::move(entries), tag);
}

// A string is parsed; a blank one counts as absent.
Value parsed_if_string(const Value& value, std::string_view name) {
  if (!value.is(Type::text)) return value;
  if (jinja::kept_by_strip(value.text().view()).end == 0) return {};
  return from_json_text(value.text().view(), name, Origin::foreign);
}

const Items& require_array(const Value& value, std::string_view name) {
  if (!value.is(Type::list)) fail_input("{} must be a list, not {}", name, value.type_name());
  return value.list().items;
}

// A tool or a tool call as {"type": "function", "function": {...}}. A call's id stays outside.
Value wrapped_function(const Value& item, std::string_view name) {
  if (!item.is(Type::dict)) fail_input("each of {} must be an object, not {}", name, item.type_name());
  const bool is_wrapped = field(item, "function").is(Type::dict);
  const Value type = field(item, "type");
  if (type.is_present() && (is_wrapped || !type.is_string("function"))) return item;
  Entries outer;
  Entries inner;
  put(outer, "type", Value::string("function"));
  for (const auto& entry : item.dict().entries) {
    if (entry.first.is_string("type")) continue;
    (is_wrapped || entry.first.is_string("id") ? outer : inner).push_back(entry);
  }
  if (!is_wrapped) put(outer, "function", Value(std::move(inner)));
  return Value(std::move(outer));
}

Value normal_tools(const Value& given) {
  const Value tools = parsed_if_string(given, "tools");
  if (!tools.is_present()) return Value::none();
  Items items = require_array(tools, "tools");
  for (Value& tool : items) tool = wrapped_function(tool, "tools");
  return Value(std::move(items));
}

Value normal_tool_call(const Value& given) {
  const Value call = wrapped_function(given, "tool_calls");
  const Value function = field(call, "function");
  if (!field(function, "name").is(Type::text)) fail_input("a tool call needs a function name");
  const Value arguments = parsed_if_string(field(function, "arguments"), "arguments");
  Entries inner = function.dict().entries;
  put(inner, "arguments", arguments.is_present() ? arguments : Value(Entries()));
  Entries outer = call.dict().entries;
  put(outer, "function", Value(std::move(inner)));
  return Value(std::move(outer));
}

bool is_text_part(const Value& part) {
  return field(part, "text").is(Type::text) && field(part, "type").is(Type::text);
}

// A tool's result may be any JSON value. Other content is text.
Value normal_content(const Value& content, bool is_tool_result) {
  if (!content.is_present()) return Value::string("");
  if (content.is(Type::text)) return content;
  if (content.is(Type::list) && std::ranges::all_of(content.list().items, is_text_part) &&
      (content.truth() || !is_tool_result)) {
    Text joined;
    for (const Value& part : content.list().items) joined.append(field(part, "text").text());
    return Value(std::move(joined));
  }
  if (!is_tool_result) fail_input("content must be a string or a list of text parts");
  return content;
}

// Templates spell special tokens with the usual roles, as in '<|' + role + '|>', so those are not foreign.
Value normal_role(const Value& role) {
  static constexpr std::array kRoles = {"system",  "developer", "user",        "assistant",   "tool",
                                        "ipython", "function",  "observation", "tool_results"};
  if (!role.is(Type::text)) fail_input("expected an object with a \"role\" that is a string");
  const bool is_usual = std::ranges::any_of(kRoles, [&](const char* name) { return role.is_string(name); });
  return is_usual ? Value::string(role.text().view()) : role;
}

// Templates know reasoning by two names, and transformers fills both from any of three.
void alias_reasoning(const Value& message, Entries& entries) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value reasoning = field(message, name);
    if (!reasoning.is_present()) continue;
    if (!field(message, "thinking").is_present()) put(entries, "thinking", reasoning);
    put(entries, "reasoning_content", reasoning);
    return;
  }
}

Value normal_message(const Value& message, size_t index) {
  const Value role = normal_role(field(message, "role"));
  const Value given_calls = parsed_if_string(field(message, "tool_calls"), "tool_calls");
  Items calls = given_calls.is_present() ? require_array(given_calls, "tool_calls") : Items();
  for (Value& call : calls) call = normal_tool_call(call);

  Entries entries = message.dict().entries;
  put(entries, "role", role);
  const bool is_tool_result =
      !role.is_string("user") && !role.is_string("assistant") && !role.is_string("system");
  put(entries, "content", normal_content(field(message, "content"), is_tool_result));
  put(entries, "tool_calls", calls.empty() ? Value::none() : Value(std::move(calls)));
  alias_reasoning(message, entries);
  std::erase_if(entries, [](const auto& entry) { return !entry.second.is_present(); });
  return Value(std::move(entries), static_cast<int>(index));
}

bool is_trained(const Value& message) {
  if (!field(message, "role").is_string("assistant")) return false;
  const Value weight = field(message, "weight");
  if (!weight.is_present()) return true;
  if (!weight.is_number() || (weight.real() != 0 && weight.real() != 1)) fail_input("weight must be 0 or 1");
  return weight.truth();
}

}  // namespace

Value field(const Value& dict, std::string_view name) {
  const Value* found = dict.is(Type::dict) ? dict.dict().find(name) : nullptr;
  return found != nullptr ? *found : Value();
}

Conversation normalize(const Json& messages, const Json& tools, const std::optional<std::string>& system) {
  const Items given = require_array(from_json(messages, Origin::foreign), "messages");
  if (given.empty()) fail_input("messages is empty");
  Conversation result{.tools = normal_tools(from_json(tools, Origin::foreign))};
  const auto is_system = [](const Value& message) { return field(message, "role").is_string("system"); };
  if (system && std::ranges::none_of(given, is_system))
    result.messages.push_back(plain_message("system", *system, 0));
  for (size_t i = 0; i < given.size(); ++i) {
    try {
      if (is_trained(given[i])) result.answers.push_back(result.messages.size());
      result.messages.push_back(normal_message(given[i], result.messages.size()));
    } catch (const InputError& error) {
      fail_input("message {}: {}", i + 1, error.what());
    }
  }
  return result;
}

Conversation probe_conversation() {
  return {.messages = {plain_message("user", "Hello", 0), plain_message("assistant", "Hi", 1)},
          .answers = {1}};
}

}  // namespace shoal::chat
