#include "shoal/openai/exchange.h"

#include <ctime>

#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"
#include "shoal/infer/engine.h"

namespace shoal::openai {
namespace {

// The engine's callbacks own it.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Job job, Listener listener, std::shared_ptr<Timings> timings)
      : job_(std::move(job)),
        listener_(std::move(listener)),
        timings_(std::move(timings)),
        id_(fmt::format("{}{:016x}", job_.id_prefix, random_word())),
        unfinished_(job_.choices.size()) {}

  void start(Engine& engine, const std::stop_token& cancel) {
    // Events wait until every choice has its place, so that a refusal never follows a chunk.
    const std::scoped_lock lock(mutex_);
    try {
      for (size_t i = 0; i < job_.choices.size(); ++i) {
        Request& request = job_.choices[i].request;
        if (is_first_answer(i)) prompt_tokens_ += std::ssize(request.prompt);
        handles_.push_back(
            engine.submit(std::move(request),
                          [self = shared_from_this(), i](const Event& event) { self->on_event(i, event); }));
      }
      on_cancel_.emplace(cancel, [this] { cancel_choices(); });
    } catch (...) {
      end(response_to_exception());
    }
  }

 private:
  bool is_first_answer(size_t index) const { return index % job_.answers_per_prompt == 0; }

  void on_event(size_t index, const Event& event) {
    const std::scoped_lock lock(mutex_);
    if (has_ended_) return;
    if (event.finish == Finish::cancelled || event.finish == Finish::error) {
      end(event.finish == Finish::error ? error_response(500, event.error)
                                        : error_response(kCancelledStatus, "the request was cancelled"));
      return;
    }
    try {
      record(index, event);
      if (unfinished_ == 0) end({200, last_words()});
    } catch (...) {
      end(response_to_exception());
    }
  }

  void record(size_t index, const Event& event) {
    if (event.token && completion_tokens_++ == 0) timings_->first_token.add(age_.seconds());
    if (event.finish != Finish::none) {
      --unfinished_;
      if (is_first_answer(index)) cached_tokens_ += event.cached_tokens;
    }
    job_.choices[index].writer->add(event);
    if (!job_.streams) return;
    Json choices = Json::array();
    take_choice(index, choices);
    if (!choices.empty()) listener_.on_chunk(envelope(std::move(choices), nullptr));
  }

  void take_choice(size_t index, Json& choices) {
    Json choice = job_.choices[index].writer->take();
    if (choice.is_null()) return;
    choice["index"] = index;
    choices.push_back(std::move(choice));
  }

  // The whole response, or else "" after the stream's last chunk.
  std::string last_words() {
    timings_->whole.add(age_.seconds());
    Json usage = {{"prompt_tokens", prompt_tokens_},
                  {"completion_tokens", completion_tokens_},
                  {"total_tokens", prompt_tokens_ + completion_tokens_},
                  {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
    Json choices = Json::array();
    if (job_.streams) {
      if (job_.streams_usage) listener_.on_chunk(envelope(std::move(choices), std::move(usage)));
      return {};
    }
    for (size_t i = 0; i < job_.choices.size(); ++i) take_choice(i, choices);
    return envelope(std::move(choices), std::move(usage));
  }

  std::string envelope(Json choices, Json usage) const {
    Json body = {{"id", id_},           {"object", job_.object},         {"created", created_},
                 {"model", job_.model}, {"choices", std::move(choices)}, {"usage", std::move(usage)}};
    if (job_.streams && !job_.streams_usage) body.erase("usage");
    return dump_json(body);
  }

  void cancel_choices() const {
    for (const RequestHandle& handle : handles_) handle.cancel();
  }

  void end(Response response) {
    has_ended_ = true;
    on_cancel_.reset();
    if (unfinished_ > 0) cancel_choices();
    std::exchange(listener_, {}).on_end(std::move(response));
  }

  std::mutex mutex_;
  Job job_;
  Listener listener_;
  std::shared_ptr<Timings> timings_;
  std::string id_;
  int64_t created_ = std::time(nullptr);
  Stopwatch age_;
  std::vector<RequestHandle> handles_;  // fixed before on_cancel_ is set, which reads them without the lock
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
  size_t unfinished_;
  bool has_ended_ = false;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
};

}  // namespace

void start_job(Engine& engine, Job job, Listener listener, const std::stop_token& cancel,
               std::shared_ptr<Timings> timings) {
  std::make_shared<Exchange>(std::move(job), std::move(listener), std::move(timings))->start(engine, cancel);
}

}  // namespace shoal::openai
