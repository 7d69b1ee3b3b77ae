#include "shoal/data/rows/preference.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/data/rows/row.h"
#include "shoal/text/chat/messages.h"

namespace shoal {
namespace {

const ColumnNames kPairPromptColumns = {"prompt",   "instruction",   "question",
                                        "messages", "conversations", "input"};

Json from_openai_pair(Cells& cells) {
  const Json input = parsed_if_json(cells.use("input"));
  return {{"messages", member(input, "messages")},
          {"tools", member(input, "tools")},
          {"chosen", cells.use("preferred_output")},
          {"rejected", cells.use("non_preferred_output")}};
}

// The messages of a side that starts before its answer; otherwise null.
Json whole_conversation(const Json& cell) {
  const Json turns = parsed_if_json(cell);
  if (!turns.is_array() || turns.empty() || !std::ranges::all_of(turns, is_turn)) return nullptr;
  Json messages = chat::standard_messages(turns);
  const auto is_asking = [](const Json& message) { return message["role"] == "user"; };
  return messages[0]["role"] != "assistant" && std::ranges::any_of(messages, is_asking) ? messages : Json();
}

// The prompt's columns go, since the common start takes their place.
Json with_sides(Cells& cells, Json prompt, Json chosen, Json rejected) {
  Json columns = cells.all();
  for (const std::string_view name : kPairPromptColumns) {
    if (cells.is_filled(name)) cells.use(name);
    columns.erase(std::string(name));
  }
  columns["prompt"] = std::move(prompt);
  columns["chosen"] = std::move(chosen);
  columns["rejected"] = std::move(rejected);
  return columns;
}

Json from_conversations(Cells& cells, const Json& chosen, const Json& rejected) {
  ptrdiff_t common = 0;
  while (common + 1 < std::min(std::ssize(chosen), std::ssize(rejected)) &&
         chosen[common] == rejected[common])
    ++common;
  if (common == 0 || chosen[common]["role"] != "assistant" || rejected[common]["role"] != "assistant")
    fail_input(
        "`chosen` and `rejected` must be one conversation up to an answer, and they part at message {}",
        common + 1);
  const std::string_view name = cells.first_of({"prompt", "instruction", "question"});
  if (cells.is_filled(name) && !is_repeated_in(parsed_if_json(cells[name]), bare_text(chosen))) {
    throw AmbiguousRow(
        fmt::format("`chosen` is a whole conversation, and `{0}` is not in it. Add --columns {0}= to leave "
                    "that column out.",
                    name));
  }
  return with_sides(cells, Json(chosen.begin(), chosen.begin() + common),
                    Json(chosen.begin() + common, chosen.end()),
                    Json(rejected.begin() + common, rejected.end()));
}

// What the two have in common cancels in the loss, so the exact place of the cut does not matter.
Json from_texts(Cells& cells) {
  constexpr const char* kAdvice =
      "name its column with --columns prompt=NAME, or build it with --prompt-template";
  if (!cells["chosen"].is_string() || !cells["rejected"].is_string())
    fail_input("the pair has no prompt; {}", kAdvice);
  const auto& chosen = cells["chosen"].get_ref<const std::string&>();
  const auto& rejected = cells["rejected"].get_ref<const std::string&>();
  const std::string_view common(chosen.begin(), std::ranges::mismatch(chosen, rejected).in1);
  const size_t cut = common.find_last_of(" \n");
  // Two answers may begin alike by chance, but not for longer than their question.
  const auto may_be_prompt = [&](const auto& column) {
    return column.key() != "chosen" && column.key() != "rejected" && column.value().is_string() &&
           column.value().template get_ref<const std::string&>().size() > cut;
  };
  const auto columns = cells.all().items();
  if (cut == std::string_view::npos || cut == 0 || std::ranges::any_of(columns, may_be_prompt))
    fail_input("the pair has no prompt; {}", kAdvice);
  return with_sides(cells, chosen.substr(0, cut), chosen.substr(cut), rejected.substr(cut));
}

}  // namespace

bool is_preference_pair(const Cells& cells) {
  if (cells.is_filled("preferred_output")) return true;
  const bool are_flags = truth_of(cells["chosen"]) && truth_of(cells["rejected"]);
  return cells.is_filled("chosen") && !cells["rejected"].is_null() && !are_flags;
}

std::optional<Json> with_prompt_apart(Cells& cells, bool has_prompt_template) {
  if (cells.is_filled("preferred_output")) return from_openai_pair(cells);
  for (const std::string_view side : {"chosen", "rejected"}) {
    if (cells[side].is_null())
      fail_input("a preference pair needs `{0}`; map another name with --columns {0}=NAME", side);
  }
  if (has_prompt_template) return std::nullopt;
  const Json chosen = whole_conversation(cells["chosen"]);
  const Json rejected = whole_conversation(cells["rejected"]);
  if (chosen.is_null() != rejected.is_null())
    fail_input("only one of `chosen` and `rejected` is a whole conversation");
  if (!chosen.is_null()) return from_conversations(cells, chosen, rejected);
  if (cells.first_of(kPairPromptColumns).empty()) return from_texts(cells);
  return std::nullopt;
}

}  // namespace shoal
