#include "shoal/openai/message_writer.h"

#include "shoal/base/json.h"
#include "shoal/openai/scores.h"

namespace shoal::openai {
namespace {

class MessageWriter : public ChoiceWriter {
 public:
  MessageWriter(Tokenizer tokenizer, const MessageOptions& options)
      : tokenizer_(std::move(tokenizer)), options_(options), parser_(options.reply) {}

  void add(const Event& event) override {
    reply_ += parser_.push(event.text);
    finish_ = event.finish;
    if (finish_ != Finish::none) reply_ += parser_.finish();
    if (!options_.several_calls && calls_taken_ + reply_.calls.size() > 1)
      reply_.calls.resize(1 - calls_taken_);
    if (!options_.scores || !event.token) return;
    Json entry = scored(event.token->token, event.token->log_prob);
    Json& likeliest = entry["top_logprobs"] = Json::array();
    for (const auto& [token, log_prob] : event.token->alternatives)
      likeliest.push_back(scored(token, log_prob));
    scores_.push_back(std::move(entry));
  }

  Json take() override {
    if (has_begun_ && reply_.empty() && scores_.is_null() && finish_ == Finish::none) return nullptr;
    Json choice = {{options_.streams ? "delta" : "message", take_message()}, {"logprobs", nullptr}};
    if (!scores_.is_null())
      choice["logprobs"] = {{"content", std::exchange(scores_, nullptr)}, {"refusal", nullptr}};
    choice["finish_reason"] =
        finish_ == Finish::stop && calls_taken_ > 0 ? "tool_calls" : finish_reason(finish_);
    return choice;
  }

 private:
  Json scored(TokenId token, float log_prob) const {
    const std::string_view bytes = tokenizer_.token_bytes(token);
    return {{"token", token_text(tokenizer_, token)},
            {"logprob", finite_log_prob(log_prob)},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  }

  Json take_message() {
    const Reply reply = std::exchange(reply_, {});
    Json message = Json::object();
    if (!std::exchange(has_begun_, true)) {
      message = {{"role", "assistant"}, {"content", reply.calls.empty() ? Json("") : Json()}};
    }
    if (!reply.content.empty()) message["content"] = reply.content;
    if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
    for (const ToolCall& call : reply.calls) {
      Json item = {{"id", call.id},
                   {"type", "function"},
                   {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
      if (options_.streams) item["index"] = calls_taken_;
      ++calls_taken_;
      message["tool_calls"].push_back(std::move(item));
    }
    return message;
  }

  Tokenizer tokenizer_;
  MessageOptions options_;
  ReplyParser parser_;
  Reply reply_;
  Json scores_;
  Finish finish_ = Finish::none;
  size_t calls_taken_ = 0;
  bool has_begun_ = false;
};

}  // namespace

std::unique_ptr<ChoiceWriter> make_message_writer(Tokenizer tokenizer, const MessageOptions& options) {
  return std::make_unique<MessageWriter>(std::move(tokenizer), options);
}

}  // namespace shoal::openai
