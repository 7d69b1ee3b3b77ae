#include "shoal/data/pipeline/conversation.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/data/readers/names.h"

namespace shoal {
namespace {

// ShareGPT has no ids, and Mistral's templates insist on nine letters or digits.
std::string tool_call_id(size_t index) { return fmt::format("call{:05}", index + 1); }

// "Assistant" would otherwise be one more speaker, whose turns are not trained. Other roles stay as written.
std::string standard_role(const std::string& role) {
  const std::string folded = fold_name(role);
  return folded == "system" || folded == "user" || folded == "assistant" || folded == "tool" ? folded : role;
}

}  // namespace

const Json& member(const Json& object, std::string_view key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

std::string text_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (value.is_structured()) fail_input("`{}` must be a string, not {}", key, value.type_name());
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Conversation::Conversation() : messages_(std::make_unique<Json>(Json::array())) {}
Conversation::~Conversation() = default;
Conversation::Conversation(Conversation&&) noexcept = default;

bool Conversation::empty() const { return messages_->empty(); }

void Conversation::add(std::string_view role, std::string_view content) {
  messages_->push_back({{"role", role}, {"content", content}});
}

void Conversation::add_turns(const Json& turns, std::string_view column) {
  if (turns.is_string()) {
    const Json parsed = parse_json(turns.get_ref<const std::string&>(), fmt::format("`{}`", column));
    if (parsed.is_array()) {
      add_turns(parsed, column);
      return;
    }
  }
  if (!turns.is_array()) fail_input("`{}` must be a list of messages, not {}", column, turns.type_name());
  if (turns.empty()) fail_input("`{}` has no messages", column);
  for (size_t i = 0; i < turns.size(); ++i) {
    if (member(turns[i], "role").is_string()) {
      messages_->push_back(turns[i]);
      messages_->back()["role"] = standard_role(text_member(turns[i], "role"));
    } else if (member(turns[i], "from").is_string() && !member(turns[i], "value").is_null()) {
      add_share_gpt_turn(turns[i]);
    } else {
      fail_input("item {} of `{}` needs `role` and `content`, or `from` and `value`", i + 1, column);
    }
  }
}

void Conversation::add_share_gpt_turn(const Json& turn) {
  const std::string from = fold_name(text_member(turn, "from"));
  const Json& value = member(turn, "value");
  if (from == "human" || from == "user") {
    add("user", text_member(turn, "value"));
  } else if (from == "gpt" || from == "assistant" || from == "chatgpt" || from == "model") {
    add("assistant", text_member(turn, "value"));
  } else if (from == "system") {
    add("system", text_member(turn, "value"));
  } else if (from == "function_call") {
    add_tool_calls(value.is_string() ? parse_json(value.get_ref<const std::string&>(), "a function_call")
                                     : value);
  } else if (from == "observation" || from == "tool") {
    add("tool", value.is_string() ? value.get<std::string>() : dump_json(value));
    if (answered_calls_ < calls_) messages_->back()["tool_call_id"] = tool_call_id(answered_calls_++);
  } else {
    fail_input("a turn is `from` '{:.40}'; expected system, human, gpt, function_call or observation", from);
  }
  if (const Json& weight = member(turn, "weight"); !weight.is_null()) messages_->back()["weight"] = weight;
}

void Conversation::add_tool_calls(const Json& value) {
  answered_calls_ = calls_;
  Json calls = Json::array();
  for (const Json& call : value.is_array() ? value : Json::array({value})) {
    if (!member(call, "name").is_string()) fail_input("a function_call needs a `name` and `arguments`");
    calls.push_back({{"id", tool_call_id(calls_++)}, {"type", "function"}, {"function", call}});
  }
  add("assistant", "");
  messages_->back()["tool_calls"] = std::move(calls);
}

void Conversation::add_history(const Json& history) {
  // A table's empty cell is an empty string.
  if (history.is_null() || history == Json("")) return;
  constexpr std::string_view kShape = "`history` must be a list of [instruction, output] pairs of strings";
  if (!history.is_array()) fail_input("{}", kShape);
  for (const Json& pair : history) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) {
      fail_input("{}", kShape);
    }
    add("user", pair[0].get_ref<const std::string&>());
    add("assistant", pair[1].get_ref<const std::string&>());
  }
}

void Conversation::ignore_answers_so_far() {
  for (Json& message : *messages_) {
    if (message["role"] == "assistant") message["weight"] = 0;
  }
}

Json Conversation::finish(std::string_view system) {
  if (!system.empty() && member(messages_->front(), "role") != "system") {
    messages_->insert(messages_->begin(), Json{{"role", "system"}, {"content", system}});
  }
  return std::move(*messages_);
}

}  // namespace shoal
