#include "shoal/data/rows/row_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/names.h"
#include "shoal/data/rows/ids_row.h"
#include "shoal/data/rows/kinds.h"
#include "shoal/data/rows/preference.h"
#include "shoal/data/rows/prompt_text.h"
#include "shoal/data/rows/questions.h"
#include "shoal/text/chat/messages.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
namespace {

Json plain_turn(std::string_view role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

// Whether a prompt or an answer is messages rather than text. A table holds those as JSON.
bool is_turns(const Json& cell, std::string_view column) {
  if (!cell.is_string()) return is_turn(cell) || (cell.is_array() && std::ranges::any_of(cell, is_turn));
  const auto& text = cell.get_ref<const std::string&>();
  if (text.starts_with("[{'role': '") || (text.starts_with("[{'content': ") && text.ends_with("'}]")))
    fail_input("`{}` holds messages in Python's notation, not JSON; write them with json.dumps", column);
  if (!text.starts_with("[{") || !Json::accept(text)) return false;
  const auto is_message = [](const Json& turn) { return turn.contains("role") && turn.contains("content"); };
  return std::ranges::all_of(parse_json(text, "messages"), is_message);
}

// Whether an answer is one or more calls, as xLAM's are.
bool is_calls(const Json& cell) {
  const auto is_call = [](const Json& call) {
    return member(call, "name").is_string() && call.contains("arguments");
  };
  const Json calls = parsed_if_json(cell);
  return is_call(calls) || (calls.is_array() && !calls.empty() && std::ranges::all_of(calls, is_call));
}

// Hermes' rows list their tools in the system message too, and write their calls as text.
bool spells_its_tools(const Json& messages, const Json& tools) {
  const auto has_calls = [](const Json& message) { return message.contains("tool_calls"); };
  if (tools.empty() || messages[0]["role"] != "system" || std::ranges::any_of(messages, has_calls))
    return false;
  std::string system = bare_text(messages[0]);
  std::ranges::replace(system, '\'', '"');
  return std::ranges::all_of(tools, [&](const Json& tool) {
    return is_part_of(R"("name":)" + dump_json(member(member(tool, "function"), "name")), system);
  });
}

Json read_turns(const Json& cell, std::string_view column) {
  if (cell.is_string()) return read_turns(parsed_if_text(cell, fmt::format("`{}`", column)), column);
  if (is_turn(cell)) return read_turns(Json::array({cell}), column);
  if (cell.empty()) fail_input("`{}` has no messages", column);
  if (!cell.is_array()) fail_input("`{}` must be a list of messages, not {}", column, cell.type_name());
  if (const auto other = std::ranges::find_if_not(cell, is_turn); other != cell.end()) {
    fail_input("item {} of `{}` needs `role` and `content`, or `from` and `value`", other - cell.begin() + 1,
               column);
  }
  return chat::standard_messages(cell);
}

Json read_history(const Json& history) {
  Json turns = Json::array();
  if (history.is_null() || history == Json("")) return turns;
  if (history.is_array() && !history.empty() && is_turn(history[0])) return read_turns(history, "history");
  constexpr std::string_view kShape = "`history` must be a list of [instruction, output] pairs of strings";
  if (!history.is_array()) fail_input("{}", kShape);
  for (const Json& pair : history) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      fail_input("{}", kShape);
    turns.push_back(plain_turn("user", pair[0]));
    turns.push_back(plain_turn("assistant", pair[1]));
  }
  return turns;
}

TemplateArgs read_template_args(const Json& cell) {
  const Json given = parsed_if_text(cell, "`chat_template_kwargs`");
  if (!given.is_null() && !given.is_object())
    fail_input("`chat_template_kwargs` must be an object, not {}", given.type_name());
  TemplateArgs args;
  for (const auto& [name, value] : given.items()) {
    chat::check_argument_name(name);
    if (!value.is_null()) args[name] = dump_json(value);
  }
  return args;
}

// Where the text of a blank message may be, as the end of an error.
std::string other_keys_of(const Json& message) {
  std::vector<std::string> others;
  for (const auto& [key, value] : message.items()) {
    if (!chat::is_standard_key(key)) others.push_back(fmt::format("`{:.40}`", key));
  }
  if (others.empty()) return "";
  return fmt::format("; it has {:.200}, but its text belongs under `content`", comma_list(others));
}

void refuse_blank_answers(const Json& messages) {
  for (size_t i = 0; i < messages.size(); ++i) {
    const Json& message = messages[i];
    if (!chat::is_answer(message) || message.contains("tool_calls") ||
        !strip_blanks(chat::text_of(message)).empty())
      continue;
    fail_input("message {}: the answer is blank, which would teach the model to say nothing{}", i + 1,
               other_keys_of(message));
  }
}

// A conversation may open with an answer, as a greeting, but not with a question that says nothing.
void refuse_blank_question(const Json& messages) {
  const Json* question = nullptr;
  for (const Json& message : messages) {
    if (message["role"] == "assistant") break;
    if (!strip_blanks(chat::text_of(message)).empty()) return;
    if (message["role"] == "user") question = &message;
  }
  if (question == nullptr) return;
  fail_input("the prompt is blank, so the answer would be learnt as the answer to nothing{}",
             other_keys_of(*question));
}

// People end answers with the EOS by habit, and the template writes its own.
std::string without_end_token(std::string answer, const TextCodec& codec) {
  const std::string_view trimmed = std::string_view(answer).substr(0, answer.find_last_not_of(" \n") + 1);
  for (const int32_t id : codec.stop_tokens()) {
    const std::string_view token = codec.tokenizer().token(id);
    if (codec.tokenizer().is_special(id) && trimmed.ends_with(token))
      return answer.substr(0, trimmed.size() - token.size());
  }
  return answer;
}

void add_chat_columns(const ChatRow& chat, const Json& columns, Json& line) {
  if (!chat.tools->is_null()) line["tools"] = *chat.tools;
  if (!chat.template_args.empty()) line["chat_template_kwargs"] = columns["chat_template_kwargs"];
}

// A reward is given text where the row had text, so a row that is held out must keep it so.
Json with_prompt_as_text(const Json& messages) {
  const bool has_answer = messages.back()["role"] == "assistant";
  const auto question = messages.end() - (has_answer ? 2 : 1);
  const bool has_system = messages[0]["role"] == "system";
  Json line = {{"prompt", chat::text_of(*question)}};
  if (has_answer) line["completion"] = Json::array({messages.back()});
  if (has_system) line["system"] = chat::text_of(messages[0]);
  if (const auto first = messages.begin() + (has_system ? 1 : 0); first < question)
    line["history"] = Json(first, question);
  return line;
}

}  // namespace

// Builds a row that has a prompt.
class RowReader::Exchange {
 public:
  // The texts of a row that `is_spelt_out` hold all their own markup.
  Exchange(const RowReader& reader, Cells& cells, const RowKind& kind, bool is_spelt_out = false)
      : reader_(reader), purpose_(reader.purpose_), cells_(cells), kind_(kind) {
    purpose_.has_template = purpose_.has_template && !is_spelt_out;
  }

  Row read() {
    read_prompt();
    const auto prompt_columns = std::ssize(cells_.used());
    row_.is_prompt_text = asked_.is_null();
    read_answer();
    row_.reading.layout = layout(prompt_columns);
    row_.is_labelled_bad = is_labelled_bad(cells_, kind_, answer_);
    if (!purpose_.needs_answer && row_.is_labelled_bad) drop_answer();
    if (is_templated_) {
      row_.content = PairRow{std::move(prompt_), std::move(answer_), true};
      return std::move(row_);
    }
    const std::string system = read_system();
    Json history = holds_conversation(kind_.prompt) ? Json::array() : read_history(cells_.use("history"));
    Json tools = chat::standard_tools(cells_.use(tools_column()));
    if (!purpose_.has_template && asked_.is_null() && answered_.is_null() && history.empty() &&
        tools.empty()) {
      row_.content = PairRow{paragraphs(system, prompt_), std::move(answer_)};
      return std::move(row_);
    }
    Json messages = conversation(std::move(history));
    add_system(system, messages);
    if (spells_its_tools(messages, tools)) tools = nullptr;
    if (purpose_.needs_answer && !row_.is_labelled_bad) {
      if (!may_be_blank()) refuse_blank_answers(messages);
      refuse_blank_question(messages);
    }
    row_.content = ChatRow{std::make_shared<const Json>(std::move(messages)),
                           std::make_shared<const Json>(std::move(tools)),
                           read_template_args(cells_.use("chat_template_kwargs"))};
    return std::move(row_);
  }

 private:
  std::string fill(const ColumnTemplate& text) {
    for (const std::string& name : text.columns()) cells_.use(name);
    return text.fill(cells_.all());
  }

  // A blank answer is a fair thing to reject.
  bool may_be_blank() const { return kind_.answer == "rejected"; }

  std::string_view tools_column() const { return cells_.first_of({"tools", "functions"}); }

  // A list may be the answer, or may be several to choose from, so it is not written as JSON unasked.
  std::string text_in(std::string_view column, std::string_view flag) const {
    const Json& cell = cells_[column];
    if (!cell.is_structured()) return cell.is_null() ? "" : text_member(cells_.all(), column);
    const std::string_view name = cells_.given_name(column);
    fail_input(
        "`{0}` must be a string or messages, not {1}. {2} '{{{0}}}' writes it as JSON, and "
        "{2} '{{{0}.{3:.40}}}' takes a part of it",
        name, cell.type_name(), flag, cell.is_object() && !cell.empty() ? cell.begin().key() : "0");
  }

  bool is_templated(const std::string& prompt) const {
    return purpose_.has_template && purpose_.codec && purpose_.codec->is_templated(prompt);
  }

  void read_prompt() {
    if (reader_.prompt_template_) {
      prompt_ = fill(*reader_.prompt_template_);
      // A cell cannot make it so, or a row about chat templates would be taken for one.
      is_templated_ = reader_.is_prompt_templated_;
    } else if (holds_conversation(kind_.prompt) || is_turns(cells_[kind_.prompt], kind_.prompt)) {
      asked_ = read_turns(cells_.use(kind_.prompt), kind_.prompt);
      check_has_context(cells_, kind_.prompt, asked_);
    } else if (is_templated(text_in(kind_.prompt, "--prompt-template"))) {
      prompt_ = cells_.use(kind_.prompt);
      is_templated_ = true;
      check_has_context(cells_, kind_.prompt, prompt_);
    } else {
      prompt_ = prompt_with_context(cells_, kind_.prompt, cells_[kind_.answer]);
    }
  }

  void read_answer() {
    // Beside a finished conversation, an `answer` is for scoring. `generate` answers an open one regardless.
    const bool is_finished = holds_conversation(kind_.prompt) && asked_.back()["role"] == "assistant";
    const bool is_wanted = kind_.is_answer_chosen || !holds_conversation(kind_.prompt) ||
                           (!is_finished && cells_.is_filled(kind_.answer));
    if (!is_wanted) return;
    has_answer_column_ = true;
    if (reader_.completion_template_) {
      answer_ = fill(*reader_.completion_template_);
    } else if (is_turns(cells_.use(kind_.answer), kind_.answer) && !is_templated_) {
      answered_ = read_turns(cells_[kind_.answer], kind_.answer);
      return;
    } else if (cells_.is_filled(tools_column()) && is_calls(cells_[kind_.answer]) && !is_templated_) {
      answered_ = read_turns({{"role", "function_call"}, {"content", cells_[kind_.answer]}}, kind_.answer);
      return;
    } else {
      answer_ = text_in(kind_.answer, "--completion-template");
    }
    if (purpose_.has_template && purpose_.codec)
      answer_ = without_end_token(std::move(answer_), *purpose_.codec);
    if (!strip_blanks(answer_).empty() || may_be_blank()) return;
    if (!purpose_.needs_answer) {
      drop_answer();
    } else if (!is_labelled_bad(cells_, kind_, "")) {
      fail_input("the answer is blank, which would teach the model to say nothing");
    }
  }

  void drop_answer() {
    row_.has_answer = false;
    answer_.clear();
    answered_ = nullptr;
    if (!has_answer_column_ && asked_.size() > 1 && asked_.back()["role"] == "assistant")
      asked_.erase(asked_.size() - 1);
  }

  std::string layout(ptrdiff_t prompt_columns) const {
    std::vector<std::string_view> used;
    for (const std::string& name : cells_.used()) used.push_back(cells_.given_name(name));
    const auto split = used.begin() + prompt_columns;
    if (!has_answer_column_) return fmt::format("the conversation in `{}`", cells_.given_name(kind_.prompt));
    std::string text = fmt::format("prompt from {}{}", fmt::join(used.begin(), split, " + "),
                                   is_templated_ ? " (templated already)" : "");
    return split == used.end() ? text
                               : fmt::format("{}, answer from {}", text, fmt::join(split, used.end(), " + "));
  }

  std::string read_system() {
    std::string system;
    for (const std::string_view name : {"system", "system_prompt", "system_message"}) {
      if (cells_.use(name).is_null()) continue;
      // Anthropic's may be a list of parts.
      const std::string text =
          chat::text_of(read_turns({{"role", "system"}, {"content", cells_[name]}}, name)[0]);
      if (text != system) system = paragraphs(system, text);
    }
    return system;
  }

  Json conversation(Json messages) {
    if (asked_.is_null()) asked_ = Json::array({plain_turn("user", std::move(prompt_))});
    // A preference set's `chosen` starts with its prompt.
    if (answered_.size() > asked_.size() && std::equal(asked_.begin(), asked_.end(), answered_.begin()))
      answered_.erase(answered_.begin(), answered_.begin() + std::ssize(asked_));
    for (Json& message : asked_) {
      if (has_answer_column_ && message["role"] == "assistant") message["weight"] = 0;
      messages.push_back(std::move(message));
    }
    for (Json& message : answered_) messages.push_back(std::move(message));
    if (has_answer_column_ && row_.has_answer && answered_.is_null())
      messages.push_back(plain_turn("assistant", std::move(answer_)));
    return messages;
  }

  static void add_system(const std::string& system, Json& messages) {
    if (strip_blanks(system).empty()) return;
    if (messages[0]["role"] != "system") {
      messages.insert(messages.begin(), plain_turn("system", system));
    } else if (!is_part_of(system, bare_text(messages[0]))) {
      throw AmbiguousRow(
          "the row has a system column, and its conversation has another system message. Join them, or add "
          "--columns system=,system_prompt=,system_message= to keep only the message.");
    }
  }

  const RowReader& reader_;
  RowPurpose purpose_;
  Cells& cells_;
  const RowKind& kind_;
  Row row_;
  // Each side is text, or else messages.
  std::string prompt_;
  std::string answer_;
  Json asked_;
  Json answered_;
  bool has_answer_column_ = false;
  bool is_templated_ = false;
};

RowReader::RowReader(const DataOptions& options, RowPurpose purpose)
    : options_(options), purpose_(std::move(purpose)) {
  options_.sources.clear();
  options_.valid_rows = nullptr;
  if (options.shape == RowShape::prompts) purpose_.needs_answer = false;
  reader_options_.keeps_others = options.keeps_columns;
  std::vector<std::string> renames;
  renames.reserve(options.columns.size());
  for (const auto& [ours, theirs] : options.columns) renames.push_back(fmt::format("{}={}", ours, theirs));
  reader_options_.renames = parse_column_renames(comma_list(renames));
  reader_options_.encoding = options.encoding;
  if (!options.prompt_template.empty()) {
    prompt_template_.emplace(options.prompt_template, "--prompt-template");
    is_prompt_templated_ =
        purpose_.has_template && purpose_.codec && purpose_.codec->is_templated(prompt_template_->own_text());
  }
  if (!options.completion_template.empty())
    completion_template_.emplace(options.completion_template, "--completion-template");
  for (const auto* text : {&prompt_template_, &completion_template_}) {
    if (*text) std::ranges::copy((*text)->columns(), std::back_inserter(reader_options_.wanted));
  }
}

Row RowReader::read(const Json& columns) const {
  if (options_.shape == RowShape::pair) return read_pair(columns);
  Row row = read_as_given(columns);
  if (options_.shape == RowShape::targets) return row;
  row.content = questions_of(row, columns, options_);
  row.is_labelled_bad = false;  // it has lost its answer, and still has a prompt
  std::erase_if(row.reading.unused_columns, [&](const std::string& name) {
    return options_.keeps_columns || name.starts_with("target_message") ||
           (options_.needs_targets && name == "rejected");  // a metric's pass is beside DPO's own
  });
  return row;
}

Row RowReader::read_pair(const Json& columns, std::string_view side) const {
  Cells given(columns, options_.columns);
  const std::optional<Json> apart = with_prompt_apart(given, prompt_template_.has_value());
  const bool is_spelt_out = apart && member(*apart, "prompt").is_string();
  const auto read_side = [&](std::string_view name) {
    Cells cells(apart ? *apart : columns, options_.columns);
    Row row = Exchange(*this, cells, find_row_kind(cells, {prompt_template_.has_value(), false, true, name}),
                       is_spelt_out)
                  .read();
    for (const std::string& used : cells.used()) given.use(used);
    return row;
  };
  Row row = read_side(side.empty() ? "chosen" : side);
  if (side.empty()) {
    const auto dialogue_of = [](const Row& one) {
      const auto* chat = std::get_if<ChatRow>(&one.content);
      return chat != nullptr ? Dialogue(*chat) : Dialogue(std::get<PairRow>(one.content));
    };
    row.content = PreferenceRow{dialogue_of(row), dialogue_of(read_side("rejected"))};
    row.reading.layout += fmt::format(" over {}", given.given_name("rejected"));
  }
  if (apart) row.reading.layout = fmt::format("the pair in {}", fmt::join(given.used(), " + "));
  row.reading.kind = "preference";
  row.reading.used_columns = given.used();
  row.reading.unused_columns = given.unused();
  return row;
}

Row RowReader::read_as_given(const Json& columns) const {
  Cells cells(columns, options_.columns);
  // A pair's prompt may be only in its sides, and its chosen answer is the one to give.
  const bool has_own_answer = completion_template_ || !cells.first_chosen({"completion", "messages"}).empty();
  if (options_.shape == RowShape::prompts && !has_own_answer && is_preference_pair(cells))
    return read_pair(columns, "chosen");
  const RowKind kind = find_row_kind(
      cells, {prompt_template_.has_value(), completion_template_.has_value(), purpose_.needs_answer});
  Row row;
  if (kind.name == "ids") {
    row.content = read_ids_row(cells);
    row.reading.layout = fmt::format("from {}", fmt::join(cells.used(), " + "));
  } else if (kind.name == "text") {
    const Json& text = cells.use("text");
    if (!text.is_string()) fail_input("`text` must be a string, not {}", text.type_name());
    row.content = TextRow{text.get_ref<const std::string&>()};
    row.reading.layout = "every token is a target";
  } else {
    row = Exchange(*this, cells, kind).read();
  }
  row.reading.kind = kind.name;
  row.reading.used_columns = cells.used();
  row.reading.unused_columns = cells.unused();
  return row;
}

std::string RowReader::standard_pair(const PreferenceRow& pair, const Json& columns) const {
  if (const auto* chosen = std::get_if<PairRow>(&pair.chosen)) {
    const std::string& rejected = std::get<PairRow>(pair.rejected).completion;
    if (purpose_.has_template && !chosen->is_templated)
      return dump_json(
          {{"chosen", chosen->prompt + chosen->completion}, {"rejected", chosen->prompt + rejected}});
    return dump_json({{"prompt", chosen->prompt}, {"chosen", chosen->completion}, {"rejected", rejected}});
  }
  const auto& chosen = std::get<ChatRow>(pair.chosen);
  Json line = {{"chosen", *chosen.messages}, {"rejected", *std::get<ChatRow>(pair.rejected).messages}};
  add_chat_columns(chosen, columns, line);
  return dump_json(line);
}

std::string RowReader::standard_line(const Json& columns) const {
  const Row row = options_.shape == RowShape::pair ? read_pair(columns) : read_as_given(columns);
  if (const auto* pair = std::get_if<PreferenceRow>(&row.content)) return standard_pair(*pair, columns);
  const bool is_asked = options_.shape == RowShape::prompts;
  if (row.is_labelled_bad && !is_asked)
    return dump_json({{"prompt", ""}, {"completion", ""}, {"label", false}});

  Json line = Json::object();
  if (prompt_template_ || completion_template_ ||
      (is_asked && (row.is_labelled_bad || row.reading.kind == "preference"))) {
    if (const auto* pair = std::get_if<PairRow>(&row.content)) {
      line = {{"prompt", pair->prompt}, {"completion", pair->completion}};
    } else {
      const auto& chat = std::get<ChatRow>(row.content);
      line = is_asked && row.is_prompt_text ? with_prompt_as_text(*chat.messages)
                                            : Json{{"messages", *chat.messages}};
      add_chat_columns(chat, columns, line);
    }
  } else {
    std::vector<std::string> names = row.reading.used_columns;
    // A stored run is resumed only if this line is the same, so the order of these is fixed.
    static const ColumnNames kOrder = {"messages", "conversations", "prompt",    "instruction",
                                       "question", "completion",    "output",    "answer",
                                       "system",   "tools",         "functions", "input"};
    std::ranges::stable_sort(names, {},
                             [&](const std::string& name) { return std::ranges::find(kOrder, name); });
    const bool is_text = row.reading.kind == "text";
    for (const std::string& name : names) line[name == "text" && !is_text ? "prompt" : name] = columns[name];
  }
  for (const char* name : {"target_message", "target_message_match_rules"}) {
    if (is_asked && columns.contains(name)) line[name] = columns[name];
  }
  if (options_.keeps_columns) line[kRewardColumns] = reward_columns(columns, options_);
  return dump_json(line);
}

std::string text_row_as_json(std::string_view text) { return dump_json(Json{{"text", text}}); }

}  // namespace shoal
