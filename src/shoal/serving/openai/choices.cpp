#include "shoal/serving/openai/choices.h"

#include <ctime>

#include "shoal/base/json.h"

namespace shoal::serving {
namespace {

class ChoicesWriter final : public Writer {
 public:
  ChoicesWriter(Envelope envelope, std::vector<std::unique_ptr<ChoiceWriter>> choices)
      : envelope_(std::move(envelope)),
        head_(fmt::format(R"({{"id":"{}","object":"{}","created":{},"model":{},"choices":[)", envelope_.id,
                          envelope_.object, std::time(nullptr), quote_json(envelope_.model))),
        choices_(std::move(choices)) {}

  std::string add(size_t answer, const Event& event) override {
    ChoiceWriter& choice = *choices_[answer];
    held_ -= choice.bytes();
    choice.add(event);
    std::string chunk;
    if (envelope_.streams && choice.has_news()) {
      chunk = head_;
      take(answer, chunk);
      chunk = sse_event("", chunk + (envelope_.streams_usage ? R"(],"usage":null})" : "]}"));
    }
    held_ += choice.bytes();
    return chunk;
  }

  std::string end(const Usage& usage) override {
    const std::string tail = fmt::format(
        R"(],"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}}}})",
        usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens,
        usage.cached_tokens);
    if (envelope_.streams) return (envelope_.streams_usage ? sse_event("", head_ + tail) : "") + done();
    std::string body = head_;
    body.reserve(head_.size() + held_ + 256 * (choices_.size() + 1));
    for (size_t i = 0; i < choices_.size(); ++i) {
      take(i, i > 0 ? body += ',' : body);
      choices_[i].reset();
    }
    body += tail;
    return body;
  }

  std::string fail(const Response& error) override { return sse_event("", error.body) + done(); }

  uint64_t bytes() const override { return 2 * held_; }

 private:
  static std::string done() { return sse_event("", "[DONE]"); }

  void take(size_t index, std::string& json) {
    choices_[index]->take(json += '{');
    json += fmt::format(R"(,"index":{}}})", index);
  }

  Envelope envelope_;
  std::string head_;
  std::vector<std::unique_ptr<ChoiceWriter>> choices_;
  uint64_t held_ = 0;
};

}  // namespace

Envelope read_envelope(Parameters& parameters, Job& job, std::string_view id_prefix, std::string object) {
  constexpr int64_t kMostAnswers = 128;
  job.answers_per_prompt =
      parameters.integer("n", 1, std::min(kMostAnswers, job.options.most_choices)).value_or(1);
  Parameters stream_options = parameters.object("stream_options");
  const bool streams_usage = stream_options.flag("include_usage", false);
  stream_options.accept({"include_obfuscation"});
  stream_options.refuse_others();
  return {random_id(id_prefix), std::move(object), job.model->name, job.streams, streams_usage};
}

std::unique_ptr<Writer> make_choices_writer(Envelope envelope,
                                            std::vector<std::unique_ptr<ChoiceWriter>> choices) {
  return std::make_unique<ChoicesWriter>(std::move(envelope), std::move(choices));
}

std::string_view finish_reason(Finish finish) {
  if (finish == Finish::none) return "null";
  return finish == Finish::length ? R"("length")" : R"("stop")";
}

}  // namespace shoal::serving
