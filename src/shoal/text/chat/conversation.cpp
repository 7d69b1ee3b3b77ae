#include "shoal/text/chat/conversation.h"

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/jinja/printing.h"
#include "shoal/text/chat/messages.h"
#include "shoal/text/reply_format.h"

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

Value with_entry(const Value& dict, std::string_view name, Value value) {
  Entries entries = dict.dict().entries;
  put(entries, name, std::move(value));
  return Value(std::move(entries));
}

// Templates spell special tokens with the usual roles, as in '<|' + role + '|>', so those are not foreign.
Value role_value(const std::string& role) {
  const bool is_usual = role == "system" || role == "user" || role == "assistant" || role == "tool";
  return is_usual ? Value::string(role) : Value(Text::from_outside(role));
}

class ConversationMaker {
 public:
  explicit ConversationMaker(CallShape shape) : shape_(shape) {}

  void add_message(const Json& message) {
    is_target_ = is_answer(message);
    if (is_target_) result.answers.push_back(result.messages.size());
    Entries entries;
    for (const auto& [key, value] : message.items()) {
      if (key == "role") {
        put(entries, key, role_value(value));
        if (!message.contains("content")) put(entries, "content", Value::string(""));
      } else if (key == "content") {
        put(entries, key, content_of(message));
      } else if (key == "tool_calls") {
        put(entries, key, calls_in(value));
      } else if (key == "reasoning_content") {
        // Templates know reasoning by three names.
        const Value reasoning = follow(Source::Kind::reasoning, value);
        for (const char* name : {"reasoning_content", "thinking", "reasoning"}) put(entries, name, reasoning);
      } else if (is_standard_key(key) || (key == "name" && message["role"] == "tool")) {
        put(entries, key, from_json(value, Origin::foreign));
      } else {
        entries.emplace_back(Value(Text::from_outside(key)), follow(Source::Kind::key, value, key));
      }
    }
    if (message.contains("tool_calls")) {
      if (shape_.as_text) move_calls_into_text(entries);
      if (shape_.has_null_content && text_of(message).empty()) put(entries, "content", Value::none());
    }
    result.messages.emplace_back(std::move(entries), static_cast<int>(result.messages.size()));
  }

  // Templates write what they choose of a schema, so only a tool's name is followed.
  void add_tools(const Json& tools) {
    is_target_ = false;
    Items items;
    for (const Json& tool : tools) {
      items.push_back(from_json(tool, Origin::foreign));
      const Json& name = member(member(tool, "function"), "name");
      if (!name.is_string()) continue;
      const Value named =
          with_entry(field(items.back(), "function"), "name", follow(Source::Kind::tool, name, name));
      items.back() = with_entry(items.back(), "function", named);
    }
    result.tools = Value(std::move(items));
  }

  Conversation result;

 private:
  Value follow(Source::Kind kind, const Json& given, const std::string& name = "") {
    Value value = from_json(given, Origin::foreign, static_cast<int>(result.sources.size()));
    result.sources.push_back({kind, result.messages.size(), is_target_, name, value});
    return value;
  }

  Value content_of(const Json& message) {
    const Json& content = message["content"];
    if (message["role"] != "assistant") {
      const bool has_weights =
          content.is_array() && (message["role"] == "user" || message["role"] == "system");
      return follow(Source::Kind::content, has_weights ? Json(text_of(message)) : content);
    }
    if (content.is_string()) return Value(answer_text(content));
    Text joined;
    for (const Json& part : content) {
      const size_t first = result.sources.size();
      if (joined.size() > 0) joined.append("\n", true);
      joined.append(answer_text(part["text"]));
      for (size_t i = first; i < result.sources.size(); ++i)
        result.sources[i].is_target = part["weight"] == 1;
    }
    return Value(std::move(joined));
  }

  // Templates take all up to the last </think> for reasoning.
  Text answer_text(const std::string& text) {
    const size_t close = text.rfind(kThinkClose);
    if (close == std::string::npos) return follow(Source::Kind::content, text).text();
    const size_t end = close + kThinkClose.size();
    Text whole = follow(Source::Kind::reasoning, text.substr(0, end)).text();
    whole.append(follow(Source::Kind::content, text.substr(end)).text());
    return whole;
  }

  Value calls_in(const Json& calls) {
    Items items;
    for (const Json& call : calls) {
      const Json& function = call["function"];
      const Json arguments = parsed_if_text(function["arguments"], "arguments");
      const Value followed =
          follow(Source::Kind::call,
                 Json::array({function["name"], arguments.is_null() ? Json::object() : arguments}),
                 function["name"]);
      const Value given = from_json(call, Origin::foreign);
      const Value named = with_entry(field(given, "function"), "name", followed.list().items[0]);
      Value shown = followed.list().items[1];
      if (jinja::Budget budget(jinja::kMaxSteps); shape_.has_text_arguments)
        shown = Value(to_json(shown, {}, budget));
      items.push_back(with_entry(given, "function", with_entry(named, "arguments", shown)));
    }
    return Value(std::move(items));
  }

  static void move_calls_into_text(Entries& entries) {
    const Value message(entries);
    Text text = to_text(field(message, "content"));
    jinja::Budget budget(jinja::kMaxSteps);
    const Value calls = field(message, "tool_calls");
    for (const Value& call : calls.list().items) {
      Entries written;
      for (const char* key : {"name", "arguments"}) put(written, key, field(field(call, "function"), key));
      text.append(fmt::format("{}{}\n", text.size() > 0 ? "\n" : "", kHermesOpen));
      text.append(to_json(Value(std::move(written)), {}, budget));
      text.append(fmt::format("\n{}", kHermesClose));
    }
    put(entries, "content", Value(std::move(text)));
    std::erase_if(entries, [](const auto& entry) { return entry.first.is_string("tool_calls"); });
  }

  CallShape shape_;
  bool is_target_ = false;
};

}  // namespace

Value field(const Value& dict, std::string_view name) {
  const Value* found = dict.is(Type::dict) ? dict.dict().find(name) : nullptr;
  return found != nullptr ? *found : Value();
}

Conversation make_conversation(const Json& messages, const Json& tools,
                               const std::optional<std::string>& system, CallShape shape) {
  ConversationMaker maker(shape);
  const auto is_system = [](const Json& message) { return message["role"] == "system"; };
  if (system && std::ranges::none_of(messages, is_system)) {
    maker.add_message({{"role", "system"}, {"content", *system}});
    maker.result.added_messages = 1;
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      maker.add_message(messages[i]);
    } catch (const InputError& error) {
      fail_input("message {}: {}", i + 1, error.what());
    }
  }
  if (!tools.is_null()) maker.add_tools(tools);
  return std::move(maker.result);
}

Value probe_question() {
  Entries entries;
  put(entries, "role", Value::string("user"));
  put(entries, "content", Value(Text::from_outside("Hello")));
  return Value(std::move(entries), 0);
}

}  // namespace shoal::chat
