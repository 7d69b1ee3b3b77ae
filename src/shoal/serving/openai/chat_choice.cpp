#include "shoal/serving/openai/chat_choice.h"

#include <fmt/format.h>

#include "shoal/serving/openai/scores.h"

namespace shoal::serving {
namespace {

class ChatChoice final : public ChoiceWriter {
 public:
  ChatChoice(Tokenizer tokenizer, ReplyReader reader, const ChatChoiceOptions& options)
      : tokenizer_(std::move(tokenizer)), reader_(std::move(reader)), options_(options) {}

  void add(const Event& event) override {
    reply_ += reader_.add(event);
    finish_ = event.finish;
    if (!options_.scores || !event.token) return;
    std::string likeliest;
    for (const auto& [token, log_prob] : event.token->alternatives)
      add_item(likeliest, "{" + scored(token, log_prob) + "}");
    add_item(scores_, fmt::format(R"({{{},"top_logprobs":[{}]}})",
                                  scored(event.token->token, event.token->log_prob), likeliest));
  }

  void take(std::string& json) override {
    json += fmt::format(R"("{}":{},"logprobs":)", options_.streams ? "delta" : "message",
                        dump_json(take_message()));
    if (scores_.empty()) {
      json += "null";
    } else {
      json.append(R"({"content":[)").append(std::exchange(scores_, {})).append(R"(],"refusal":null})");
    }
    const std::string_view called = options_.has_function_call ? R"("function_call")" : R"("tool_calls")";
    json += fmt::format(R"(,"finish_reason":{})",
                        finish_ == Finish::stop && calls_taken_ > 0 ? called : finish_reason(finish_));
  }

  bool has_news() const override {
    return !has_begun_ || !reply_.empty() || !scores_.empty() || finish_ != Finish::none;
  }

  uint64_t bytes() const override { return 2 * reader_.bytes() + scores_.size(); }

 private:
  std::string scored(TokenId token, float log_prob) const {
    const std::string_view bytes = tokenizer_.token_bytes(token);
    return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", quote_json(token_text(tokenizer_, token)),
                       dump_json(finite_log_prob(log_prob)),
                       fmt::join(std::vector<uint8_t>(bytes.begin(), bytes.end()), ","));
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
      const Json function = {{"name", call.name}, {"arguments", call.arguments}};
      Json item = {{"id", call.id}, {"type", "function"}, {"function", function}};
      if (options_.streams) item["index"] = calls_taken_;
      ++calls_taken_;
      if (options_.has_function_call) {
        message["function_call"] = function;
      } else {
        message["tool_calls"].push_back(std::move(item));
      }
    }
    return message;
  }

  Tokenizer tokenizer_;
  ReplyReader reader_;
  ChatChoiceOptions options_;
  Reply reply_;
  std::string scores_;  // the items of a list
  Finish finish_ = Finish::none;
  size_t calls_taken_ = 0;
  bool has_begun_ = false;
};

}  // namespace

std::unique_ptr<ChoiceWriter> make_chat_choice(Tokenizer tokenizer, ReplyReader reader,
                                               const ChatChoiceOptions& options) {
  return std::make_unique<ChatChoice>(std::move(tokenizer), std::move(reader), options);
}

}  // namespace shoal::serving
