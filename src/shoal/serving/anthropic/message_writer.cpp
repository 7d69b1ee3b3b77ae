#include "shoal/serving/anthropic/message_writer.h"

#include <algorithm>

#include "shoal/serving/block_writer.h"

namespace shoal::serving {
namespace {

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(ReplyReader reader, MessageOptions options)
      : BlockWriter(std::move(reader), options.streams), options_(std::move(options)) {}

  std::string begin(const Usage& usage) override {
    return event("message_start",
                 {{"message", message(usage, {{"stop_reason", nullptr}, {"stop_sequence", nullptr}})}});
  }

  std::string end(const Usage& usage) override {
    const std::string& stop = last_event().stop_string;
    const Json ending = {{"stop_reason", stop_reason(usage)},
                         {"stop_sequence", stop.empty() ? Json() : Json(stop)}};
    if (!streams()) return dump_json(message(usage, ending));
    return event("message_delta", {{"delta", ending}, {"usage", usage_json(usage)}}) +
           event("message_stop", Json::object());
  }

  std::string fail(const Response& error) override {
    return sse_event("error", as_anthropic_error(error).body);
  }

 private:
  using Kind = Block::Kind;

  // `input_tokens` leaves out those that were cached.
  Json usage_json(const Usage& usage) const {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"output_tokens", usage.completion_tokens},
            {"output_tokens_details", {{"thinking_tokens", reasoning_tokens()}}}};
  }

  const char* stop_reason(const Usage& usage) const {
    if (last_event().finish == Finish::length)
      return usage.completion_tokens < options_.max_tokens ? "model_context_window_exceeded" : "max_tokens";
    if (!last_event().stop_string.empty()) return "stop_sequence";
    const auto is_call = [](const Block& block) { return block.kind == Kind::call && block.is_whole; };
    return std::ranges::any_of(blocks(), is_call) ? "tool_use" : "end_turn";
  }

  std::string signature_of(const Block& block) const {
    return fmt::format("{}{}", kSignature, options_.shows_thinking ? "" : block.text);
  }

  Json content(const Block& block) const {
    if (block.kind == Kind::text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::reasoning) {
      return {{"type", "thinking"},
              {"thinking", options_.shows_thinking ? block.text : ""},
              {"signature", block.text.empty() ? "" : signature_of(block)}};
    }
    return {{"type", "tool_use"},
            {"id", block.call_id},
            {"name", block.name},
            {"input", block.is_whole ? json_or_null(block.text) : Json::object()}};
  }

  Json message(const Usage& usage, const Json& ending) const {
    Json message = {{"id", id_},
                    {"type", "message"},
                    {"role", "assistant"},
                    {"model", options_.model},
                    {"content", Json::array()},
                    {"usage", usage_json(usage)}};
    for (const Block& block : blocks()) message["content"].push_back(content(block));
    message.update(ending);
    return message;
  }

  static std::string event(const std::string& type, const Json& members) {
    Json data = {{"type", type}};
    data.update(members);
    return sse_event(type, dump_json(data));
  }

  std::string delta(const std::string& type, const std::string& key, const std::string& text) const {
    return event("content_block_delta",
                 {{"index", blocks().size() - 1}, {"delta", {{"type", type}, {key, text}}}});
  }

  std::string on_open() override {
    return event("content_block_start",
                 {{"index", blocks().size() - 1}, {"content_block", content(blocks().back())}});
  }

  std::string on_extend(const std::string& piece) override {
    const Kind kind = blocks().back().kind;
    if (kind == Kind::text) return delta("text_delta", "text", piece);
    if (kind == Kind::call) return delta("input_json_delta", "partial_json", piece);
    return options_.shows_thinking ? delta("thinking_delta", "thinking", piece) : "";
  }

  std::string on_close() override {
    const Block& block = blocks().back();
    return (block.kind == Kind::reasoning ? delta("signature_delta", "signature", signature_of(block)) : "") +
           event("content_block_stop", {{"index", blocks().size() - 1}});
  }

  MessageOptions options_;
  std::string id_ = random_id("msg_");
};

std::string_view anthropic_error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::unique_ptr<Writer> make_message_writer(ReplyReader reader, MessageOptions options) {
  return std::make_unique<MessageWriter>(std::move(reader), std::move(options));
}

Response as_anthropic_error(const Response& error) {
  Json given = parse_json(error.body, "an error")["error"];
  std::string message = given["message"];
  // Clients shorten their conversation when they read these words.
  if (given["code"] == "context_length_exceeded") message = "prompt is too long: " + message;
  Json detail = {{"type", anthropic_error_type(error.status)}, {"message", message}};
  // With this code they send the whole conversation instead.
  if (given["param"] == "thread")
    detail["details"] = {{"error_code", "thread_unsupported_request"},
                         {"unsupported", Json::array({"thread"})}};
  return {error.status, dump_json({{"type", "error"}, {"error", std::move(detail)}})};
}

}  // namespace shoal::serving
