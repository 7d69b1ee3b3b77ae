#include "shoal/data/rows/kinds.h"

#include <algorithm>
#include <array>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/names.h"
#include "shoal/data/readers/record_reader.h"
#include "shoal/data/rows/prompt_text.h"
#include "shoal/data/rows/row.h"

namespace shoal {
namespace {

const ColumnNames kChatColumns = {"messages", "conversations"};
const ColumnNames kPromptColumns = {"prompt", "instruction", "question"};
const ColumnNames kAnswerColumns = {"completion", "output", "response", "answer"};
// Beside `text`, these suggest a task rather than a corpus.
const ColumnNames kLabelColumns = {"label_text", "label",     "labels",  "class",   "intent",
                                   "target",     "sentiment", "emotion", "summary", "translation"};

struct UsualPair {
  std::string_view kind;
  std::string_view prompt;
  std::string_view answer;
};
constexpr auto kUsualPairs = std::to_array<UsualPair>({{"completion", "prompt", "completion"},
                                                       {"alpaca", "instruction", "output"},
                                                       {"question", "question", "answer"}});

// The flag that this row needs, as far as can be told; or nothing.
std::string missing_flag(const Cells& cells, const RowKind& kind) {
  for (const auto& [name, cell] : cells.all().items()) {
    if (cell.is_array() && cell.size() > 1 && std::ranges::all_of(cell, is_turn))
      return fmt::format("\n`{0:.40}` holds messages: add --columns messages={0:.40}", name);
  }
  const bool has_prompt = cells.is_filled(kind.prompt);
  if (has_prompt == cells.is_filled(kind.answer)) return "";
  return fmt::format("\nOnly the {0} is missing: add --columns {1}=NAME, or --{1}-template '{{NAME}}'",
                     has_prompt ? "answer" : "prompt", has_prompt ? "completion" : "prompt");
}

[[noreturn]] void fail_unknown_columns(const Cells& cells, const RowKind& kind) {
  constexpr size_t kMostListed = 12;
  constexpr size_t kLongestName = 40;
  const std::vector<std::string> known = standard_columns();
  std::vector<std::string> found;
  for (const auto& [name, value] : cells.all().items()) {
    if (found.size() == kMostListed) {
      found.emplace_back("...");
      break;
    }
    const bool is_null = value.is_null() && std::ranges::count(known, name) > 0;
    found.push_back(name.substr(0, kLongestName) + (is_null ? " (null)" : ""));
  }
  fail_input(
      "found {}, but a row needs text, prompt + completion, messages, conversations, instruction + output or "
      "input_ids; map other names with --columns, as in --columns prompt=NAME,completion=NAME or --columns "
      "text=NAME, or join several with --prompt-template and --completion-template{}",
      found.empty() ? "no columns" : "the columns " + comma_list(found), missing_flag(cells, kind));
}

// Each reading is a flag and what it does.
[[noreturn]] void fail_ambiguous(std::string_view cause,
                                 std::initializer_list<std::pair<std::string, std::string_view>> readings) {
  std::string message = fmt::format("{}. Say what is meant:", cause);
  for (const auto& [flag, effect] : readings) message += fmt::format("\n  {}   {}", flag, effect);
  throw AmbiguousRow(message);
}

std::string pair_flag(std::string_view prompt, std::string_view answer) {
  return answer.empty() ? fmt::format("--columns prompt={}", prompt)
                        : fmt::format("--columns prompt={},completion={}", prompt, answer);
}

std::string flag_of(const RowKind& kind) {
  return holds_conversation(kind.prompt) ? fmt::format("--columns {0}={0}", kind.prompt)
                                         : pair_flag(kind.prompt, kind.answer);
}

// A conversation may be stored as a string of JSON, whose escapes would hide its text.
std::string bare_column(const Cells& cells, std::string_view name) {
  return bare_text(holds_conversation(name) ? parsed_if_text(cells[name], fmt::format("`{}`", name))
                                            : cells[name]);
}

// Finds the columns that would give the row another meaning than `kind`.
class SecondReadings {
 public:
  SecondReadings(const Cells& cells, const RowKind& kind) : cells_(cells), kind_(kind) {}

  void refuse_for_prompt() {
    if (cells_.is_filled("text") && kind_.prompt != "text") refuse_text();
    if (!holds_conversation(kind_.prompt)) {
      for (const std::string_view other : kPromptColumns) refuse_prompt(other);
      return;
    }
    const std::string_view prompt = cells_.first_of(kPromptColumns);
    const std::string_view answer = cells_.first_of(kAnswerColumns);
    if (cells_.is_filled(prompt) && cells_.is_filled(answer) && !is_repeated_in(cells_[prompt], own_text()))
      fail_between(fmt::format("`{}` with `{}`", prompt, answer), pair_flag(prompt, answer));
    if (kind_.prompt == "messages" && cells_.is_filled("conversations") &&
        !is_repeated_in(parsed_if_text(cells_["conversations"], "`conversations`"), own_text())) {
      fail_between("`conversations`", "--columns conversations=conversations");
    }
  }

  // A shorter one is taken for the gist of the answer, which data sets keep for scoring.
  void refuse_for_answer(bool needs_answer) const {
    if (kind_.answer.empty() || holds_conversation(kind_.prompt)) return;
    for (const std::string_view other : kAnswerColumns) refuse_answer(other);
    if (needs_answer && kind_.answer == "answer") refuse_answer("solution");
  }

 private:
  const std::string& own_text() {
    if (own_text_.empty())
      own_text_ =
          bare_column(cells_, kind_.prompt) + bare_text(cells_["input"]) + bare_text(cells_[kind_.answer]);
    return own_text_;
  }

  [[noreturn]] void fail_between(std::string_view other, const std::string& flag) const {
    fail_ambiguous(fmt::format("this row can be read in two ways, and {} is the second", other),
                   {{flag_of(kind_), "reads the first"}, {flag, "reads the second"}});
  }

  // Alpaca's `text` is its other columns in a template.
  void refuse_text() {
    const std::string text = bare_text(cells_["text"]);
    const Json& prompt = cells_[kind_.prompt];
    const bool is_chat = holds_conversation(kind_.prompt);
    if (own_text().find(text) != std::string::npos || text == bare_text(cells_["context"])) return;
    if (is_repeated_in(is_chat ? parsed_if_text(prompt, "messages") : prompt, text) &&
        (is_chat || is_repeated_in(cells_[kind_.answer], text))) {
      return;
    }
    if (is_chat) fail_between("`text`", "--columns text=text");
    fail_ambiguous(fmt::format("this row has `text` beside `{}`", kind_.prompt),
                   {{fmt::format(R"(--prompt-template '{{text}}\n\n{{{}}}')", kind_.prompt),
                     "makes it part of the prompt"},
                    {flag_of(kind_), "leaves it out"},
                    {"--columns text=text", "reads only the text"}});
  }

  void refuse_answer(std::string_view other) const {
    if (other == kind_.answer || !cells_.is_filled(other)) return;
    if (bare_text(cells_[other]).size() > bare_text(cells_[kind_.answer]).size())
      fail_between(fmt::format("`{}` with `{}`", kind_.prompt, other), pair_flag(kind_.prompt, other));
  }

  // Whether a bare text is the row's prompt in a template, and not the prompt with a passage of its own.
  bool only_wraps_prompt(const std::string& text) const {
    if (!is_part_of(cells_[kind_.prompt], text)) return false;
    if (kind_.prompt == "instruction") return true;  // in Alpaca's long preamble
    if (cells_.is_filled(kind_.answer) && text.ends_with(bare_text(cells_[kind_.answer]))) return true;
    constexpr size_t kHeadings = std::string_view("Context:Question:Answer:").size();
    Cells scratch = cells_;
    return !cells_[kind_.prompt].is_structured() &&
           text.size() <=
               bare_text(prompt_with_context(scratch, kind_.prompt, cells_[kind_.answer])).size() + kHeadings;
  }

  void refuse_prompt(std::string_view other) {
    if (other == kind_.prompt || !cells_.is_filled(other) || is_part_of(cells_[other], own_text()) ||
        only_wraps_prompt(bare_text(cells_[other]))) {
      return;
    }
    const bool leads = other == "instruction" || kind_.prompt == "question";
    fail_ambiguous(fmt::format("this row has two prompts, `{}` and `{}`", kind_.prompt, other),
                   {{fmt::format(R"(--prompt-template '{{{}}}\n\n{{{}}}')", leads ? other : kind_.prompt,
                                 leads ? kind_.prompt : other),
                     "joins them"},
                    {pair_flag(kind_.prompt, ""), "takes the first"},
                    {pair_flag(other, ""), "takes the second"}});
  }

  const Cells& cells_;
  const RowKind& kind_;
  std::string own_text_;
};

// UltraFeedback's `messages` is its `chosen`, and loads as it is.
void refuse_preference_pair(const Cells& cells, const RowKind& kind) {
  const Json& chosen = cells["chosen"];
  if (!cells.is_filled("chosen") || truth_of(chosen) || chosen.is_number()) return;
  const std::string own =
      holds_conversation(kind.prompt) ? bare_column(cells, kind.prompt) : bare_text(cells[kind.answer]);
  if (!own.empty() && own.ends_with(bare_text(chosen))) return;
  const std::string_view whole = chosen.is_array() ? "messages" : "text";
  fail_ambiguous("this row is a preference pair, which supervised training cannot use as it is",
                 {{"--objective dpo", "learns to prefer the chosen answer"},
                  {fmt::format("--columns {}=chosen", kind.prompt.empty() ? whole : "completion"),
                   "trains on the chosen answer alone"}});
}

void refuse_labelled_text(const Cells& cells) {
  for (const ColumnNames& names : {kAnswerColumns, kLabelColumns, kPromptColumns}) {
    for (const std::string_view name : names) {
      if (!cells.is_filled(name)) continue;
      const std::string text = bare_text(cells["text"]);
      // A word or a digit may be in any text by chance, so it must end the text to count as repeated.
      constexpr size_t kLongestByChance = 16;
      const std::string other = bare_text(cells[name]);
      const size_t tail = std::min(text.size(), other.size() + kLongestByChance);
      if (is_repeated_in(cells[name],
                         other.size() > kLongestByChance ? text : text.substr(text.size() - tail)))
        continue;
      const bool is_prompt = std::ranges::count(kPromptColumns, name) > 0;
      fail_ambiguous(fmt::format("this row has `{}` beside `text`", name),
                     {{is_prompt ? pair_flag(name, "text") : pair_flag("text", name),
                       is_prompt ? "learns to write the text for it" : "learns to give it for the text"},
                      {"--columns text=text", "learns the text alone"}});
    }
  }
}

// The columns that no flag has decided.
void choose_columns(const Cells& cells, const KindOptions& options, RowKind& kind) {
  const bool wants_prompt = kind.prompt.empty() && !options.has_prompt_template;
  if (wants_prompt && !kind.is_answer_chosen && cells.is_filled(cells.first_of(kChatColumns))) {
    kind.prompt = cells.first_of(kChatColumns);
  } else if (wants_prompt) {
    const auto is_whole = [&](const UsualPair& pair) {
      return cells.is_filled(pair.prompt) && cells.is_filled(pair.answer);
    };
    const auto* const usual = std::ranges::find_if(kUsualPairs, is_whole);
    kind.prompt = usual != kUsualPairs.end() ? usual->prompt : cells.first_of(kPromptColumns);
    if (kind.prompt.empty()) kind.prompt = cells.first_of({"messages", "conversations", "input"});
    if (kind.prompt.empty() && kind.is_answer_chosen) kind.prompt = cells.first_of({"text"});
  }
  const auto* const usual = std::ranges::find(kUsualPairs, kind.prompt, &UsualPair::prompt);
  kind.name = usual != kUsualPairs.end() ? usual->kind : "completion";
  if (holds_conversation(kind.prompt)) kind.name = kind.prompt == "messages" ? "chat" : "sharegpt";
  if (kind.is_answer_chosen) return;
  kind.answer = usual != kUsualPairs.end() && cells.is_filled(usual->answer) ? usual->answer
                                                                             : cells.first_of(kAnswerColumns);
}

}  // namespace

bool holds_conversation(std::string_view column) { return std::ranges::count(kChatColumns, column) > 0; }

RowKind find_row_kind(const Cells& cells, const KindOptions& options) {
  RowKind kind;
  if (!options.has_prompt_template)
    kind.prompt = cells.first_chosen({"messages", "conversations", "prompt", "instruction", "question"});
  if (!options.has_completion_template) kind.answer = cells.first_chosen(kAnswerColumns);
  if (!options.side.empty()) kind.answer = options.side;
  kind.is_answer_chosen = options.has_completion_template || !kind.answer.empty();
  const bool is_prompt_chosen = options.has_prompt_template || !kind.prompt.empty();
  if (!is_prompt_chosen && !kind.is_answer_chosen) {
    const std::string_view chosen = cells.first_chosen({"input_ids", "text"});
    if (chosen == "text" && !cells["text"].is_null()) return {"text"};
    if (options.needs_answer && chosen != "text" && !cells["input_ids"].is_null()) return {"ids"};
  }
  choose_columns(cells, options, kind);
  if (options.needs_answer && !kind.is_answer_chosen &&
      !(is_prompt_chosen && holds_conversation(kind.prompt)))
    refuse_preference_pair(cells, kind);

  const bool has_prompt = options.has_prompt_template || !cells[kind.prompt].is_null();
  const bool has_answer = options.has_completion_template || !cells[kind.answer].is_null() ||
                          holds_conversation(kind.prompt) || !options.needs_answer;
  const bool is_blank = !cells.is_filled(kind.prompt) && !cells.is_filled(kind.answer);
  const bool may_be_text = !is_prompt_chosen && !kind.is_answer_chosen && !cells["text"].is_null();
  if (may_be_text && (!has_prompt || !has_answer || (is_blank && cells.is_filled("text")))) {
    refuse_labelled_text(cells);
    return {"text"};
  }
  if (!has_prompt || !has_answer) fail_unknown_columns(cells, kind);
  SecondReadings others(cells, kind);
  if (!is_prompt_chosen) others.refuse_for_prompt();
  if (!kind.is_answer_chosen && !kind.prompt.empty()) others.refuse_for_answer(options.needs_answer);
  return kind;
}

bool is_labelled_bad(Cells& cells, const RowKind& kind, std::string_view answer) {
  for (const std::string_view name : {"label", "kto_tag", "desirable", "is_correct", "correct"}) {
    if (cells.is_used(name) || cells[name].is_null() || cells[name].is_structured()) continue;
    const std::string label = fold_name(text_member(cells.all(), name));
    if (label == fold_name(answer)) continue;
    const bool is_verdict =
        label == "true" || label == "false" || name != "label" || !cells.first_chosen({name}).empty();
    const std::optional<bool> truth = label == "-1" ? std::optional(false) : truth_of(cells[name]);
    if (truth && is_verdict) {
      cells.use(name);
      if (!*truth) return true;
    } else if (std::ranges::count(ColumnNames{"bad", "wrong", "incorrect", "rejected", "undesirable"},
                                  label) > 0) {
      cells.use(name);
      return true;
    } else if (truth == false && !kind.is_answer_chosen) {
      fail_ambiguous(
          fmt::format("`{}` is {}, which may be a class or may mark a bad answer", name, label),
          {{"--columns label=", "trains on every row"}, {"--columns label=label", "leaves out such rows"}});
    }
  }
  return false;
}

}  // namespace shoal
