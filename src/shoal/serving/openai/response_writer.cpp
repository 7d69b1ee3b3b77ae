#include "shoal/serving/openai/response_writer.h"

#include <ctime>

#include "shoal/serving/block_writer.h"

namespace shoal::serving {
namespace {

constexpr size_t kIdDigits = 32;

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(ReplyReader reader, ResponseOptions options)
      : BlockWriter(std::move(reader), options.streams), options_(std::move(options)) {}

  std::string begin(const Usage& /*usage*/) override {
    const std::string begun = response({{"status", "in_progress"}});
    const std::string created = lifecycle_event("created", begun);
    return created + lifecycle_event("in_progress", begun);
  }

  std::string end(const Usage& usage) override {
    const bool is_whole = last_event().finish != Finish::length;
    const char* status = is_whole ? "completed" : "incomplete";
    const std::string whole = response(
        {{"status", status},
         {"completed_at", is_whole ? Json(std::time(nullptr)) : Json()},
         {"incomplete_details", is_whole ? Json() : Json{{"reason", "max_output_tokens"}}},
         {"usage",
          {{"input_tokens", usage.prompt_tokens},
           {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
           {"output_tokens", usage.completion_tokens},
           {"output_tokens_details", {{"reasoning_tokens", reasoning_tokens()}}},
           {"total_tokens", usage.prompt_tokens + usage.completion_tokens}}}});
    if (options_.store)
      options_.store->put(options_.caller, "resp_" + id_, {whole, std::move(options_.input)});
    return streams() ? lifecycle_event(status, whole) : whole;
  }

  // Some clients look for the one event, and some for the other.
  std::string fail(const Response& failure) override {
    const Json error = parse_json(failure.body, "an error")["error"];
    const char* code = failure.status == 429 ? "rate_limit_exceeded" : "server_error";
    const std::string first =
        event("error", {{"code", code}, {"message", error["message"]}, {"param", nullptr}, {"error", error}});
    return first +
           lifecycle_event("failed", response({{"status", "failed"},
                                               {"error", {{"code", code}, {"message", error["message"]}}}}));
  }

  uint64_t bytes() const override {
    return BlockWriter::bytes() + 4 * options_.echo.size() + 2 * options_.input.size();
  }

 private:
  using Kind = Block::Kind;

  // How the events about a block's text are named, and where they say that it is.
  struct Channel {
    std::string text;
    std::string part;  // empty for a call, which has none
    std::string index;
    std::string key;  // of the whole text in the last event
  };

  ClientTool tool_of(const Block& block) const {
    const auto found = options_.tools.find(block.name);
    return found != options_.tools.end() ? found->second : ClientTool{block.name};
  }

  Channel channel_of(const Block& block) const {
    if (block.kind == Kind::text) return {"output_text", "content_part", "content_index", "text"};
    if (block.kind == Kind::call && tool_of(block).is_custom)
      return {"custom_tool_call_input", "", "", "input"};
    if (block.kind == Kind::call) return {"function_call_arguments", "", "", "arguments"};
    if (options_.summarizes)
      return {"reasoning_summary_text", "reasoning_summary_part", "summary_index", "text"};
    return {"reasoning_text", "content_part", "content_index", "text"};
  }

  std::string text_of(const Block& block) const {
    if (block.kind != Kind::call || !tool_of(block).is_custom) return block.text;
    const Json input = member(json_or_null(block.text), "input");
    return input.is_string() ? input.get<std::string>() : "";
  }

  std::string item_id(size_t index) const {
    const Kind kind = blocks()[index].kind;
    return fmt::format("{}_{}{}", kind == Kind::text ? "msg" : kind == Kind::call ? "fc" : "rs", id_, index);
  }

  Json part(const Block& block) const {
    if (block.kind == Kind::reasoning)
      return {{"type", options_.summarizes ? "summary_text" : "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"},
            {"text", block.text},
            {"annotations", Json::array()},
            {"logprobs", Json::array()}};
  }

  Json item(size_t index, bool is_closed) const {
    const Block& block = blocks()[index];
    Json item = {{"id", item_id(index)},
                 {"status", !is_closed       ? "in_progress"
                            : block.is_whole ? "completed"
                                             : "incomplete"}};
    const Json parts = is_closed ? Json::array({part(block)}) : Json::array();
    if (block.kind == Kind::text) {
      item.update({{"type", "message"}, {"role", "assistant"}, {"content", parts}});
    } else if (block.kind == Kind::reasoning) {
      item.update({{"type", "reasoning"}, {"summary", Json::array()}});
      item[options_.summarizes ? "summary" : "content"] = parts;
    } else {
      const ClientTool tool = tool_of(block);
      item.update({{"type", tool.is_custom ? "custom_tool_call" : "function_call"},
                   {"call_id", block.call_id},
                   {"name", tool.name},
                   {channel_of(block).key, text_of(block)}});
      if (!tool.name_space.empty()) item["namespace"] = tool.name_space;
    }
    return item;
  }

  std::string response(const Json& state) const {
    Json body = {{"id", "resp_" + id_}, {"object", "response"},          {"created_at", created_},
                 {"error", nullptr},    {"incomplete_details", nullptr}, {"output", Json::array()},
                 {"usage", nullptr}};
    for (size_t i = 0; i < blocks().size(); ++i) body["output"].push_back(item(i, true));
    body.update(state);
    std::string text = dump_json(body);
    text.back() = ',';
    return text.append(options_.echo, 1);
  }

  std::string event(const std::string& type, const Json& members) {
    Json data = {{"type", type}, {"sequence_number", events_++}};
    data.update(members);
    return sse_event(type, dump_json(data));
  }

  std::string lifecycle_event(std::string_view stage, const std::string& response) {
    return sse_event(fmt::format("response.{}", stage),
                     fmt::format(R"({{"type":"response.{}","sequence_number":{},"response":{}}})", stage,
                                 events_++, response));
  }

  std::string item_event(bool is_closed) {
    const size_t index = blocks().size() - 1;
    return event(is_closed ? "response.output_item.done" : "response.output_item.added",
                 {{"output_index", index}, {"item", item(index, is_closed)}});
  }

  // About the last block's part, or about its text.
  std::string inner_event(const std::string& type, const std::string& key, Json value) {
    const size_t index = blocks().size() - 1;
    const Channel channel = channel_of(blocks().back());
    Json members = {{"item_id", item_id(index)}, {"output_index", index}, {key, std::move(value)}};
    if (!channel.index.empty()) members[channel.index] = 0;
    if (type.starts_with("output_text")) members["logprobs"] = Json::array();
    return event("response." + type, members);
  }

  std::string on_open() override {
    std::string events = item_event(false);
    const Block& block = blocks().back();
    if (block.kind != Kind::call)
      events += inner_event(channel_of(block).part + ".added", "part", part(block));
    return events;
  }

  // A custom tool's text is known only once the JSON around it is whole.
  std::string on_extend(const std::string& piece) override {
    const Channel channel = channel_of(blocks().back());
    return channel.key == "input" ? "" : inner_event(channel.text + ".delta", "delta", piece);
  }

  std::string on_close() override {
    const Block& block = blocks().back();
    const Channel channel = channel_of(block);
    std::string events;
    if (channel.key == "input") events += inner_event(channel.text + ".delta", "delta", text_of(block));
    events += inner_event(channel.text + ".done", channel.key, text_of(block));
    if (block.kind != Kind::call) events += inner_event(channel.part + ".done", "part", part(block));
    return events + item_event(true);
  }

  ResponseOptions options_;
  std::string id_ = random_id("");
  int64_t created_ = std::time(nullptr);
  int64_t events_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(ReplyReader reader, ResponseOptions options) {
  return std::make_unique<ResponseWriter>(std::move(reader), std::move(options));
}

std::string response_of_item(std::string_view item_id) {
  return fmt::format("resp_{}", item_id.substr(item_id.find('_') + 1, kIdDigits));
}

}  // namespace shoal::serving
