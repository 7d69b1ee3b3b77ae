#include "shoal/data/rows/questions.h"

#include "shoal/base/json.h"
#include "shoal/data/readers/names.h"
#include "shoal/text/chat/messages.h"

namespace shoal {
namespace {

// Without the marks that say what to train on.
Json plain_messages(Json messages) {
  for (Json& message : messages) message.erase("weight");
  return messages;
}

Json prompt_as_given(const Json& messages, bool was_text) {
  if (!was_text) return plain_messages(messages);
  std::string text = chat::text_of(messages.back());
  if (strip_blanks(text).empty()) fail_input("the prompt is blank");
  return text;
}

}  // namespace

std::vector<size_t> turns_to_answer(const Json& messages, bool has_own_target) {
  if (has_own_target) return {messages.size()};
  std::vector<size_t> turns;
  for (size_t i = 1; i < messages.size(); ++i) {
    if (chat::is_answer(messages[i])) turns.push_back(i);
  }
  const Json& last = member(messages.back(), "role");
  if (last == "user" || (turns.empty() && last != "assistant")) turns.push_back(messages.size());
  if (turns.empty()) fail_input("the conversation has nothing to answer");
  return turns;
}

void refuse_row_without_prompt() {
  fail_input("a `text` row has no prompt to answer; to use it as one, add --columns prompt=text");
}

Json reward_columns(const Json& columns, const DataOptions& options) {
  if (const Json& kept = member(columns, kRewardColumns); kept.is_object()) return kept;
  Json named = Json::object();
  for (const auto& [name, value] : columns.items()) named[name] = value;
  for (const auto& [ours, theirs] : options.columns) {
    const std::string name = fold_name(ours);
    if (strip_blanks(theirs).empty()) continue;
    named[std::string(strip_blanks(theirs))] = member(columns, name);
    if (auto own = named.find(name + " (the file's own)"); own != named.end()) {
      Json value = std::move(*own);
      named.erase(own);
      named[name] = std::move(value);
    }
  }
  return named;
}

QuestionsRow questions_of(const Row& row, const Json& columns, const DataOptions& options) {
  QuestionsRow result;
  const auto add = [&](Dialogue prompt, Json record) {
    if (options.keeps_columns) record["columns"] = reward_columns(columns, options);
    if (record["target_message"].is_null() && options.needs_targets) return;
    result.questions.push_back({std::move(prompt), dump_json(record)});
  };

  const Json& own_target = member(columns, "target_message");
  if (const auto* pair = std::get_if<PairRow>(&row.content)) {
    if (strip_blanks(pair->prompt).empty()) fail_input("the prompt is blank");
    add(PairRow{pair->prompt},
        {{"prompt", pair->prompt},
         {"is_chat", false},
         {"target_message",
          row.has_answer ? Json{{"role", "assistant"}, {"content", pair->completion}} : own_target}});
  } else if (const auto* chat = std::get_if<ChatRow>(&row.content)) {
    const Json& messages = *chat->messages;
    const std::vector<size_t> turns = turns_to_answer(messages, !own_target.is_null());
    for (const size_t turn : turns) {
      const auto before =
          std::make_shared<const Json>(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(turn));
      const bool is_last = turn == turns.back();
      Json record = {{"prompt", prompt_as_given(*before, row.is_prompt_text && is_last)},
                     {"is_chat", true},
                     {"target_message", turn < messages.size() ? messages[turn] : own_target}};
      if (!chat->tools->empty()) record["tools"] = *chat->tools;
      if (const Json& rules = member(columns, "target_message_match_rules"); is_last && !rules.is_null())
        record["target_message_match_rules"] = rules;
      add(ChatRow{before, chat->tools, chat->template_args}, std::move(record));
    }
  } else {
    refuse_row_without_prompt();
  }
  if (result.questions.empty()) {
    fail_input(
        "the row has no answer to compare the model's with; name its column with --columns completion=NAME");
  }
  return result;
}

}  // namespace shoal
