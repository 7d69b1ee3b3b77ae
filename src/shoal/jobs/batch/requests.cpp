#include "shoal/jobs/batch/requests.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "shoal/base/hash.h"
#include "shoal/data/rows/questions.h"
#include "shoal/serving/service.h"
#include "shoal/text/tokenizer.h"

namespace shoal::batch {
namespace {

constexpr auto kRequestColumns =
    std::to_array<std::string_view>({"custom_id", "method", "url", "body", "tool_choice",
                                     "parallel_tool_calls", "target_message", "target_message_match_rules"});

ReaderOptions with_request_columns(ReaderOptions options) {
  options.wanted.insert(options.wanted.end(), kRequestColumns.begin(), kRequestColumns.end());
  return options;
}

// The completions route adds the tokenizer's BOS, which a templated prompt may spell too.
std::string without_added_bos(std::string prompt, const Tokenizer& tokenizer) {
  const std::optional<TokenId> bos = tokenizer.bos_id();
  if (bos && prompt.starts_with(tokenizer.token(*bos)) && tokenizer.encode("a", true).front() == *bos)
    prompt.erase(0, tokenizer.token(*bos).size());
  return prompt;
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
    fail_input("`url` must be a path such as {}, not '{:.80}'", serving::kChatRoute, url);
  return url.starts_with("/v1/") ? url : "/v1" + url;  // Azure's files leave the version out
}

}  // namespace

RequestReader::RequestReader(const Recipe& recipe, std::vector<Path> files, bool has_template,
                             Reporter& reporter, const std::optional<TextCodec>& codec)
    : codec_(codec),
      row_reader_({.columns = recipe.columns,
                   .prompt_template = recipe.prompt_template,
                   .completion_template = recipe.completion_template,
                   .encoding = recipe.encoding},
                  {.has_template = has_template, .codec = codec, .needs_answer = false}),
      reader_(std::move(files), with_request_columns(row_reader_.reader_options()), reporter),
      reporter_(reporter),
      last_turn_only_(recipe.turns == "last"),
      limit_(recipe.limit) {}

std::optional<Request> RequestReader::next() {
  if (ready_.empty() && (rows_ == limit_ || !read_row())) return std::nullopt;
  Request request = std::move(ready_.front());
  ready_.pop_front();
  request.prompt = member(request.body, request.body.contains("messages") ? "messages" : "prompt");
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
  const Json& row = *record->columns;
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
      add_data_row(row, request);
    }
  } catch (const AmbiguousRow& error) {
    fail_input("{}: {}", request.place, error.what());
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

void RequestReader::add_data_row(const Json& row, Request request) {
  Row read = row_reader_.read(row);
  std::erase_if(read.reading.unused_columns,
                [](const std::string& name) { return std::ranges::count(kRequestColumns, name) > 0; });
  survey_.add(read.reading, {}, "the data", reporter_);
  request.carried["target_message"] = nullptr;
  if (const auto* chat = std::get_if<ChatRow>(&read.content)) {
    add_turns(*chat, row, std::move(request));
  } else if (const auto* pair = std::get_if<PairRow>(&read.content)) {
    request.route = serving::kCompletionRoute;
    request.body["prompt"] = codec_ ? without_added_bos(pair->prompt, codec_->tokenizer()) : pair->prompt;
    if (read.has_answer)
      request.carried["target_message"] = {{"role", "assistant"}, {"content", pair->completion}};
    ready_.push_back(std::move(request));
  } else {
    refuse_row_without_prompt();
  }
}

void RequestReader::add_turns(const ChatRow& chat, const Json& row, Request request) {
  const Json& messages = *chat.messages;
  const Json& tools = *chat.tools;
  const std::vector<size_t> turns = turns_to_answer(messages, count_present(row, {"target_message"}) > 0);
  const std::string name = request.custom_id;
  request.route = serving::kChatRoute;
  request.body["messages"] = Json::array();
  if (!tools.empty()) {
    request.body["tools"] = tools;
    copy_present(row, request.body, {"tool_choice", "parallel_tool_calls"});
  }
  for (const auto& [argument, value] : chat.template_args)
    request.body["chat_template_kwargs"][argument] = parse_json(value, argument);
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
