#include "shoal/data/rows/prompt_text.h"

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/data/readers/names.h"
#include "shoal/data/rows/row.h"

namespace shoal {
namespace {

const ColumnNames kPassageColumns = {"context", "contexts", "passage",  "passages", "paragraph",
                                     "article", "story",    "document", "documents"};
// Beside a conversation these are for checking its answer, and are rarely spelt as they are in it.
const ColumnNames kTableColumns = {"schema", "table"};
const ColumnNames kChoiceColumns = {"choices", "options"};

std::string cell_text(const Json& cell) {
  return cell.is_string() ? cell.get<std::string>() : dump_json(cell);
}

std::string passage_text(const Json& cell) {
  if (!cell.is_array()) return cell_text(cell);
  std::string text;
  for (const Json& item : cell) text = paragraphs(text, cell_text(item));
  return text;
}

// "A. x", "(A) x" or "A) x" has its label.
bool is_labelled(const std::string& choice) {
  return std::ranges::any_of(ColumnNames{"A.", "A)", "A:", "(A)", "a)", "(a)"},
                             [&](std::string_view label) { return choice.starts_with(label); });
}

std::string choices_text(const Json& given, const Json& answer) {
  if (!given.is_structured()) {
    std::string text = cell_text(given);
    if (text.starts_with("['") || text.starts_with("{'"))
      fail_input("the choices are in Python's notation, not JSON; write them with json.dumps");
    return text;
  }
  const Json& labels = member(given, "label");  // ARC's form
  const Json& choices =
      labels.is_array() && member(given, "text").size() == labels.size() ? given["text"] : given;
  const std::string answer_text = answer.is_primitive() ? cell_text(answer) : "";
  const auto is_answer = [&](const Json& choice) { return cell_text(choice) == answer_text; };
  const bool is_index = !answer_text.empty() && answer_text.size() < 3 &&
                        answer_text.find_first_not_of("0123456789") == std::string::npos &&
                        (answer.is_number() || std::ranges::none_of(choices, is_answer));
  constexpr size_t kLetters = 26;
  const bool has_labels =
      labels.is_array() || choices.is_object() || (!choices.empty() && is_labelled(cell_text(choices[0])));
  if (is_index && !has_labels && std::stoul(answer_text) >= choices.size() &&
      std::ranges::none_of(choices, is_answer)) {
    throw AmbiguousRow(fmt::format(
        "the answer is {}, but the {} choices are numbered from 0; lay them out with --prompt-template",
        answer_text, choices.size()));
  }
  std::string text;
  size_t index = 0;
  for (const auto& [key, choice] : choices.items()) {
    std::string label =
        is_index || choices.size() > kLetters ? key : std::string(1, static_cast<char>('A' + index));
    if (has_labels) label = choices.is_object() ? key : index < labels.size() ? cell_text(labels[index]) : "";
    text +=
        fmt::format("{}{}{}{}", index > 0 ? "\n" : "", label, label.empty() ? "" : ". ", cell_text(choice));
    ++index;
  }
  return text;
}

// Choices that have a column each, as `A`, `B`, ... or `option_a`, `option_b`, ...
Json lettered_choices(Cells& cells, const Json& answer) {
  // Without a prefix they may as well be the terms of a sum.
  const std::string key = fold_name(cell_text(answer));
  const bool are_letters_choices =
      answer.is_null() ? cells.is_filled("d") : key.size() == 1 && cells.is_filled(key);
  for (const std::string prefix : {"option_", "choice_", ""}) {
    if (!cells.is_filled(prefix + 'b') || (prefix.empty() && !are_letters_choices)) continue;
    Json choices = Json::array();
    for (char letter = 'a'; letter <= 'e' && cells.is_filled(prefix + letter); ++letter)
      choices.push_back(cells.use(prefix + letter));
    return choices;
  }
  return nullptr;
}

}  // namespace

std::string paragraphs(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "\n\n" + second;
}

std::string prompt_with_context(Cells& cells, std::string_view column, const Json& answer) {
  cells.use(column);
  std::string prompt = text_member(cells.all(), column);
  const auto is_new = [&](std::string_view name) {
    return !cells.use(name).is_null() && cells.is_filled(name) && !is_part_of(cells[name], bare_text(prompt));
  };
  // Alpaca's input is often a word that its instruction has too.
  if (column == "instruction" ? !cells.use("input").is_null() : column != "input" && is_new("input"))
    prompt = paragraphs(prompt, passage_text(cells["input"]));
  std::string passages;
  for (const ColumnNames& names : {kPassageColumns, kTableColumns}) {
    for (const std::string_view name : names) {
      if (is_new(name)) passages = paragraphs(passages, passage_text(cells[name]));
    }
  }
  const auto add_choices = [&](const Json& choices) {
    // The labels are needed even if the question happens to name every choice.
    const bool is_laid_out = prompt.find('\n') != std::string::npos && is_part_of(choices, bare_text(prompt));
    if (!is_laid_out) prompt = paragraphs(prompt, choices_text(choices, answer));
  };
  for (const std::string_view name : kChoiceColumns) {
    if (!cells.use(name).is_null() && cells.is_filled(name)) add_choices(parsed_if_json(cells[name]));
  }
  if (const Json choices = lettered_choices(cells, answer); !choices.empty()) add_choices(choices);
  return paragraphs(passages, prompt);
}

void check_has_context(const Cells& cells, std::string_view column, const Json& prompt) {
  for (const ColumnNames& names : {kPassageColumns, kChoiceColumns}) {
    for (const std::string_view name : names) {
      if (!cells.is_filled(name) || is_repeated_in(parsed_if_json(cells[name]), bare_text(prompt))) continue;
      throw AmbiguousRow(
          fmt::format("`{0}` is not in the text of `{1}`, and cannot be given a place there. Put it into a "
                      "message, or add --columns {0}= to leave it out.",
                      name, column));
    }
  }
}

}  // namespace shoal
