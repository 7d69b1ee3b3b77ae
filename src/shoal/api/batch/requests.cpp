#include "shoal/api/batch/requests.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "shoal/api/batch/wire_form.h"
#include "shoal/base/hash.h"
#include "shoal/base/wording.h"
#include "shoal/data/pipeline/conversation.h"
#include "shoal/data/pipeline/row_kinds.h"
#include "shoal/openai/service.h"

namespace shoal::batch {
namespace {

// Each with the column of its answer.
constexpr auto kPromptColumns = std::to_array<std::pair<const char*, const char*>>(
    {{"prompt", "completion"}, {"instruction", "output"}, {"question", "answer"}});

ReaderOptions reader_options(const Recipe& recipe) {
  std::vector<std::string> renames;
  renames.reserve(recipe.columns.size());
  for (const auto& [ours, theirs] : recipe.columns) renames.push_back(fmt::format("{}={}", ours, theirs));
  std::vector<std::string> wanted = row_columns();
  wanted.insert(wanted.end(), {"custom_id", "method", "url", "body", "tool_choice", "parallel_tool_calls",
                               "target_message", "target_message_match_rules"});
  return {wanted, parse_column_renames(comma_list(renames))};
}

int64_t count_present(const Json& row, std::initializer_list<std::string_view> names) {
  return std::ranges::count_if(names, [&](std::string_view name) { return !member(row, name).is_null(); });
}

void copy_present(const Json& from, Json& to, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!member(from, name).is_null()) to[name] = from[name];
  }
}

// Chat data may have a `url` or a `custom_id` among its other columns.
bool is_batch_line(const Json& row) {
  return count_present(row, {"custom_id", "method", "url", "body"}) > 1 &&
         count_present(row, {"messages", "conversations", "prompt", "instruction", "question"}) == 0;
}

// Only a plain path is taken, so that a line cannot choose the host that gets the key.
std::string route_of(const Json& line) {
  const std::string url = text_member(line, "url");
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '_' || c == '-';
  };
  if (!url.starts_with('/') || url.find("//") != std::string::npos || !std::ranges::all_of(url, is_plain))
    fail_input("`url` must be a path such as {}, not '{:.80}'", openai::kChatRoute, url);
  return url.starts_with("/v1/") ? url : "/v1" + url;  // Azure's files leave the version out
}

// Training would prefer ids or text to a prompt, and insists on an answer. Returns whether one was made up.
bool shape_as_training_row(Json& row) {
  row.erase("input_ids");
  const auto has_prompt = [&](const auto& pair) { return count_present(row, {pair.first}) > 0; };
  const auto has_both = [&](const auto& pair) { return count_present(row, {pair.first, pair.second}) == 2; };
  const auto* const pair = std::ranges::find_if(kPromptColumns, has_prompt);
  if (pair == kPromptColumns.end() || count_present(row, {"messages", "conversations"}) > 0) return false;
  row.erase("text");
  if (std::ranges::any_of(kPromptColumns, has_both)) return false;
  row[pair->second] = "";
  return true;
}

bool is_answer(const Json& message) {
  return member(message, "role") == "assistant" && member(message, "weight") != 0;
}

// For each answer to write, how many messages come before it.
std::vector<size_t> turns_to_answer(const Json& messages, bool has_own_target) {
  if (has_own_target) return {messages.size()};
  std::vector<size_t> turns;
  for (size_t i = 1; i < messages.size(); ++i) {
    if (is_answer(messages[i])) turns.push_back(i);
  }
  const Json& last = member(messages.back(), "role");
  if (last == "user" || (turns.empty() && last != "assistant")) turns.push_back(messages.size());
  if (turns.empty()) fail_input("the conversation has nothing to answer");
  return turns;
}

}  // namespace

RequestReader::RequestReader(const Recipe& recipe, std::vector<Path> files, bool has_template,
                             Reporter& reporter)
    : options_{.columns = recipe.columns},
      reader_(std::move(files), reader_options(recipe), reporter),
      has_template_(has_template),
      last_turn_only_(recipe.turns == "last"),
      limit_(recipe.limit) {}

std::optional<Request> RequestReader::next() {
  if (ready_.empty() && (rows_ == limit_ || !read_row())) return std::nullopt;
  Request request = std::move(ready_.front());
  ready_.pop_front();
  request.id = request.fault.empty() ? checksum(dump_json(request.body), checksum(request.route)) : rows_;
  request.id = checksum(dump_json(request.custom_id) + dump_json(request.carried), request.id);
  return request;
}

bool RequestReader::read_row() {
  ++rows_;
  std::optional<Record> record;
  try {
    record = reader_.next();
  } catch (const BadRow& error) {
    ready_.push_back({.fault = error.what()});
    return true;
  }
  if (!record) return false;
  if (record->plain_text)
    fail_input("{} is plain text; give an OpenAI batch file, or rows with `messages` or `prompt`",
               record->place);
  Json& row = *record->columns;
  Request request{.place = record->place};
  try {
    const std::string given = text_member(row, "custom_id");
    if (given.empty() && is_batch_line(row)) fail_input("a line of a batch file needs a `custom_id`");
    const std::string name = given.empty() ? fmt::format("row-{}", rows_) : given;
    if (!custom_ids_.insert(name).second) fail_input("an earlier line has the custom_id '{:.80}' too", name);
    request.custom_id = name;
    if (is_batch_line(row)) {
      add_batch_line(row, request);
    } else {
      add_data_row(std::move(row), request);
    }
  } catch (const InputError& error) {
    request.fault = fmt::format("{}: {}", request.place, error.what());
    ready_.push_back(std::move(request));
  }
  return true;
}

void RequestReader::add_batch_line(const Json& row, Request request) {
  if (const std::string method = text_member(row, "method"); !method.empty() && method != "POST")
    fail_input("`method` must be POST, not '{:.20}'", method);
  request.route = route_of(row);
  request.body = member(row, "body");
  request.is_verbatim = true;
  if (!request.body.is_object()) fail_input("`body` must be an object, not {}", request.body.type_name());
  if (member(request.body, "stream") == true) fail_input("a request in a batch cannot `stream`");
  copy_present(row, request.carried, {"target_message", "target_message_match_rules"});
  ready_.push_back(std::move(request));
}

void RequestReader::add_data_row(Json row, Request request) {
  const bool lacks_answer = shape_as_training_row(row);
  const RowContent content = parse_row(row, options_, has_template_);
  request.carried["target_message"] = nullptr;
  if (const auto* chat = std::get_if<ChatRow>(&content)) {
    Json messages = *chat->messages;
    if (lacks_answer) messages.erase(messages.size() - 1);
    add_turns(messages, tools_in_wire_form(*chat->tools), row, std::move(request));
  } else if (const auto* pair = std::get_if<PairRow>(&content)) {
    request.route = openai::kCompletionRoute;
    request.body["prompt"] = pair->prompt;
    if (!lacks_answer)
      request.carried["target_message"] = {{"role", "assistant"}, {"content", pair->completion}};
    ready_.push_back(std::move(request));
  } else {
    fail_input("a `text` row has no prompt to answer; to use it as one, add --columns prompt=text");
  }
}

void RequestReader::add_turns(const Json& messages, const Json& tools, const Json& row, Request request) {
  const std::vector<size_t> turns = turns_to_answer(messages, count_present(row, {"target_message"}) > 0);
  const std::string name = request.custom_id;
  request.route = openai::kChatRoute;
  request.body["messages"] = Json::array();
  if (!tools.empty()) {
    request.body["tools"] = tools;
    copy_present(row, request.body, {"tool_choice", "parallel_tool_calls"});
  }
  for (size_t i = last_turn_only_ ? turns.size() - 1 : 0; i < turns.size(); ++i) {
    Json& context = request.body["messages"];
    while (context.size() < turns[i]) context.push_back(messages[context.size()]);
    if (turns.size() > 1) request.custom_id = fmt::format("{}-turn-{}", name, i + 1);
    request.carried["target_message"] =
        turns[i] < messages.size() ? messages[turns[i]] : member(row, "target_message");
    if (i + 1 == turns.size()) copy_present(row, request.carried, {"target_message_match_rules"});
    ready_.push_back(request);
  }
}

}  // namespace shoal::batch
