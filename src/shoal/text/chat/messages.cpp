#include "shoal/text/chat/messages.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/strings.h"

namespace shoal::chat {
namespace {

using Words = std::initializer_list<std::string_view>;

// Stands for an assistant's message whose text is its calls.
constexpr std::string_view kCallRole = "tool_call";

bool is_among(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

// Empty for a role that is not known.
std::string_view known_role(const std::string& given) {
  const std::string role = ascii_lower(without_blanks(given));
  if (is_among(role, {"system", "developer"})) return "system";
  if (is_among(role, {"user", "human", "prompter"})) return "user";
  if (is_among(role, {"assistant", "gpt", "chatgpt", "model", "ai", "bot", "chatbot"})) return "assistant";
  if (is_among(role, {kCallRole, "function_call"})) return kCallRole;
  const bool is_tool = is_among(role, {"tool", "ipython", "function", "observation", "tool_response",
                                       "tool_result", "tool_results", "function_response"});
  return is_tool ? "tool" : "";
}

// Removes the first of the keys that the object has, and gives its value.
Json take(Json& object, Words keys) {
  for (const std::string_view key : keys) {
    if (member(object, key).is_null()) continue;
    Json value = std::move(object[key]);
    object.erase(key);
    return value;
  }
  return nullptr;
}

void append_line(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

// Removes the keys that say whether a message, or a part of one, is trained. It is if none denies it.
std::optional<bool> take_training_flag(Json& object) {
  std::optional<bool> is_trained;
  for (const std::string_view key : {"weight", "loss", "train", "training", "trainable", "loss_mask",
                                     "step_loss_mask", "loss_weight", "loss_scale", "masked"}) {
    const Json value = take(object, {key});
    if (value.is_null()) continue;
    const std::optional<bool> truth = truth_of(value);
    if (!truth) fail_input("{} must be 0 or 1, not {:.40}", key, dump_json(value));
    is_trained = is_trained.value_or(true) && *truth != (key == "masked");
  }
  for (const auto& [key, value] : object.items()) {
    const std::string name = ascii_lower(key);
    const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    if (truth_of(value) && std::ranges::any_of(Words{"loss", "train", "mask", "learn"}, has))
      fail_input("`{:.40}` may say whether to train on this; if so, rename it `weight`, with 0 for no", key);
    if (name == "train_detail")
      fail_input("`{}` is not read; give `content` as parts that have a `weight`", key);
  }
  return is_trained;
}

// A tool or a call as {"type": "function", "function": {...}}. A call's id stays outside.
Json wrapped_function(Json item, std::string_view name) {
  if (!item.is_object()) fail_input("each of {} must be an object, not {}", name, item.type_name());
  const bool is_wrapped = member(item, "function").is_object();
  const Json& type = member(item, "type");
  if (!type.is_null() && (is_wrapped || type != "function")) return item;
  item.erase("type");
  Json outer = {{"type", "function"}};
  if (is_wrapped) {
    outer.update(item);
    return outer;
  }
  if (Json id = take(item, {"id"}); !id.is_null()) outer["id"] = std::move(id);
  outer["function"] = std::move(item);
  return outer;
}

Json standard_call(Json given) {
  if (is_among(member(given, "type").is_string() ? text_member(given, "type") : "",
               {"tool_use", "tool_call"}))
    given.erase("type");
  Json call = wrapped_function(std::move(given), "tool_calls");
  if (!member(member(call, "function"), "name").is_string()) fail_input("a tool call needs a function name");
  Json& function = call["function"];
  if (!member(function, "arguments").is_null()) return call;
  function["arguments"] = take(function, {"parameters", "args", "input"});
  if (!function["arguments"].is_null()) return call;
  for (const auto& [key, value] : function.items()) {
    if (key != "name" && !value.is_null())
      fail_input("a tool call has `{:.40}` and no `arguments`; put its arguments there", key);
  }
  function["arguments"] = Json::object();
  return call;
}

// One message, as its pieces are found.
class MessageReader {
 public:
  explicit MessageReader(const Json& given) : message_(Json::object()) {
    if (given.is_object()) {
      for (const auto& [key, value] : given.items()) {
        if (!value.is_null()) message_[key] = value;
      }
    }
    read_role();
    const std::optional<bool> is_trained = take_training_flag(message_);
    read_reasoning();
    read_content();
    read_calls(member(message_, "tool_calls"), "tool_calls");
    if (const Json call = take(message_, {"function_call"}); !call.is_null()) {
      needs_ids = true;
      read_calls(call, "function_call");
    }
    if (member(message_, "refusal").is_string()) parts_.push_back({take(message_, {"refusal"})});
    write_content(is_trained);
    if (!reasoning_.empty()) message_["reasoning_content"] = reasoning_;
    message_["tool_calls"] = std::move(calls_);
    if (message_["tool_calls"].empty()) message_.erase("tool_calls");
  }

  Json& message() { return message_; }

  bool is_bare_call = false;     // it had the role of a call
  bool needs_ids = false;        // its calls are in a form that has none
  Json results = Json::array();  // Anthropic's, which come inside the user's message

 private:
  struct Part {
    std::string text;
    std::optional<bool> is_trained;
  };

  void read_role() {
    const bool is_share_gpt = !member(message_, "role").is_string();
    const Json given = is_share_gpt ? take(message_, {"from"}) : message_["role"];
    if (!given.is_string()) fail_input("expected an object with a \"role\" that is a string");
    const std::string_view role = known_role(given);
    if (role.empty() && is_share_gpt) {
      fail_input("a turn is `from` '{:.40}'; expected system, human, gpt, function_call or observation",
                 given.get<std::string>());
    }
    is_bare_call = needs_ids = role == kCallRole;
    message_["role"] = role.empty() ? given : Json(is_bare_call ? "assistant" : role);
    // ShareGPT's results are text, whatever they hold.
    if (is_share_gpt && role == "tool" && member(message_, "value").is_object())
      message_["value"] = dump_json(message_["value"]);
  }

  void read_reasoning() {
    for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) {
      if (!member(message_, key).is_string()) continue;
      const std::string text = take(message_, {key});
      if (text != reasoning_) append_line(reasoning_, text);
    }
  }

  void read_content() {
    Json content = message_.contains("content") ? std::move(message_["content"])
                                                : take(message_, {"value", "text", "parts"});
    if (content.is_null()) return;
    const bool is_result = !is_among(text_member(message_, "role"), {"system", "user", "assistant"});
    if (is_bare_call) {
      read_calls(content, "a function_call");
      parts_.emplace_back();
    } else if (is_result && !content.is_string() && !is_list_of_parts(content)) {
      message_["content"] = std::move(content);
    } else if (!content.is_structured()) {
      parts_.push_back({content.is_string() ? std::move(content.get_ref<std::string&>()) : content.dump()});
    } else if (content.is_array()) {
      message_["content"] = "";
      for (Json& part : content) read_part(std::move(part));
    } else {
      fail_input("content must be a string or a list of text parts");
    }
  }

  // A tool's result may be a list of its own, such as of search hits that have a `type`.
  static bool is_list_of_parts(const Json& content) {
    const auto is_text = [](const Json& part) {
      return member(part, "type").is_string() && is_text_type(part["type"]) &&
             (member(part, "text").is_string() || member(part, "value").is_string());
    };
    const auto is_media = [](const Json& part) {
      const Json& type = member(part, "type");
      return type.is_string() &&
             is_among(type.get<std::string>(), {"image", "image_url", "input_image", "audio", "input_audio",
                                                "video", "file", "input_file", "document"}) &&
             std::ranges::any_of(
                 Words{"data", "source", "image", "image_url", "input_audio", "file", "file_data"},
                 [&](std::string_view key) { return part.contains(key); });
    };
    return content.is_array() && !content.empty() &&
           (std::ranges::all_of(content, is_text) || std::ranges::any_of(content, is_media));
  }

  static bool is_text_type(const std::string& type) {
    return is_among(type, {"", "text", "input_text", "output_text", "refusal"});
  }

  void read_part(Json part) {
    if (part.is_string()) part = Json{{"text", std::move(part)}};
    if (!part.is_object()) fail_input("content must be a string or a list of text parts");
    const std::string type = text_member(part, "type");
    const bool is_reasoning = is_among(type, {"reasoning", "thinking"}) || member(part, "thought") == true;
    if (type == "tool_use") {
      calls_.push_back(standard_call(std::move(part)));
    } else if (type == "tool_result") {
      results.push_back({{"role", "tool"},
                         {"content", take(part, {"content"})},
                         {"tool_call_id", take(part, {"tool_use_id"})}});
    } else if (is_reasoning || is_text_type(type)) {
      const std::optional<bool> is_trained = take_training_flag(part);
      const Json text = take(part, {"text", "value", "content", "refusal", "thinking", "reasoning"});
      if (!text.is_string()) fail_input("a part of the content has no `text`: {:.80}", dump_json(part));
      if (is_reasoning && is_trained == false) fail_input("reasoning cannot have a weight of its own");
      if (is_reasoning) append_line(reasoning_, text.get_ref<const std::string&>());
      if (!is_reasoning) parts_.push_back({text, is_trained});
    } else {
      fail_input("content has a part of type '{:.40}', and only text parts can be read", type);
    }
  }

  void read_calls(const Json& given, std::string_view name) {
    const Json calls = parsed_if_text(given, name);
    if (calls.is_null()) return;
    if (!calls.is_structured()) fail_input("{} must be a list, not {}", name, calls.type_name());
    for (const Json& call : calls.is_array() ? calls : Json::array({calls}))
      calls_.push_back(standard_call(call));
  }

  void write_content(std::optional<bool> is_trained) {
    const auto is_context = [](const Part& part) { return part.is_trained == false; };
    if (!parts_.empty() && std::ranges::all_of(parts_, is_context) && calls_.empty()) is_trained = false;
    if (is_trained != false && std::ranges::any_of(parts_, is_context)) {
      Json& content = message_["content"] = Json::array();
      for (const Part& part : parts_)
        content.push_back({{"type", "text"}, {"text", part.text}, {"weight", is_context(part) ? 0 : 1}});
    } else if (!parts_.empty()) {
      std::string text = std::move(parts_.front().text);
      for (size_t i = 1; i < parts_.size(); ++i) append_line(text, parts_[i].text);
      message_["content"] = std::move(text);
    }
    if (is_trained) message_["weight"] = *is_trained ? 1 : 0;
  }

  Json message_;
  std::vector<Part> parts_;
  std::string reasoning_;
  Json calls_ = Json::array();
};

// Joins messages into a conversation, and ties results to calls that came without ids.
class MessageList {
 public:
  void add(const Json& given) {
    MessageReader reader(given);
    Json& message = reader.message();
    for (const Json& result : reader.results) add(result);
    if (!reader.results.empty() && text_of(message).empty()) return;
    const bool goes_on = reader.is_bare_call && takes_calls(message);
    if (message.contains("tool_calls") && !goes_on) unanswered_.clear();
    if (reader.needs_ids && message.contains("tool_calls")) give_ids(message["tool_calls"]);
    if (message["role"] == "tool" && !unanswered_.empty()) {
      if (!message.contains("tool_call_id")) message["tool_call_id"] = unanswered_.front();
      unanswered_.pop_front();
    }
    if (goes_on) {
      for (Json& call : message["tool_calls"]) messages_.back()["tool_calls"].push_back(std::move(call));
    } else {
      messages_.push_back(std::move(message));
    }
  }

  Json finish() { return std::move(messages_); }

 private:
  // Calls that follow an answer, or one another, are what the model writes in one turn.
  bool takes_calls(const Json& calls) const {
    const auto is_movable = [](const auto& entry) {
      return is_standard_key(entry.key()) && entry.key() != "reasoning_content";
    };
    const auto entries = calls.items();
    return !messages_.empty() && member(messages_.back(), "role") == "assistant" &&
           is_answer(messages_.back()) == is_answer(calls) && calls.contains("tool_calls") &&
           std::all_of(entries.begin(), entries.end(), is_movable);  // NOLINT(modernize-use-ranges)
  }

  // Mistral's templates insist on nine letters or digits.
  void give_ids(Json& calls) {
    for (Json& call : calls) {
      Json with_id = {{"id", fmt::format("call{:05}", ++made_ids_)}};
      with_id.update(call);
      unanswered_.push_back(with_id["id"]);
      call = std::move(with_id);
    }
  }

  Json messages_ = Json::array();
  std::deque<Json> unanswered_;
  int made_ids_ = 0;
};

}  // namespace

Json standard_messages(const Json& given) {
  if (!given.is_array()) fail_input("messages must be a list, not {}", given.type_name());
  if (given.empty()) fail_input("messages is empty");
  MessageList list;
  for (size_t i = 0; i < given.size(); ++i) {
    try {
      list.add(given[i]);
    } catch (const InputError& error) {
      fail_input("message {}: {}", i + 1, error.what());
    }
  }
  return list.finish();
}

Json standard_tools(const Json& given) {
  Json tools = parsed_if_text(given, "tools");
  if (tools.is_null()) return tools;
  if (!tools.is_array()) fail_input("tools must be a list, not {}", tools.type_name());
  for (Json& tool : tools) {
    tool = wrapped_function(std::move(tool), "tools");
    // Anthropic's name for them, which templates do not know.
    const Json& function = member(tool, "function");
    if (!function.contains("input_schema") || function.contains("parameters")) continue;
    Json schema = take(tool["function"], {"input_schema"});
    tool["function"]["parameters"] = std::move(schema);
  }
  return tools;
}

bool is_answer(const Json& message) {
  return member(message, "role") == "assistant" && member(message, "weight") != 0;
}

std::string text_of(const Json& message) {
  const Json& content = member(message, "content");
  if (!content.is_structured()) return text_member(message, "content");
  if (member(message, "role") == "tool" || !content.is_array() || content.empty() ||
      !content[0].contains("weight")) {
    return dump_json(content);
  }
  std::string text;
  for (const Json& part : content) append_line(text, text_member(part, "text"));
  return text;
}

bool is_standard_key(std::string_view key) {
  return is_among(key, {"role", "content", "reasoning_content", "tool_calls", "weight", "tool_call_id"});
}

}  // namespace shoal::chat
