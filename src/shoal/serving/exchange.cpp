#include "shoal/serving/exchange.h"

#include "shoal/base/stopwatch.h"
#include "shoal/infer/engine.h"

namespace shoal::serving {
namespace {

// The engine's callback owns it.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Job job, Listener listener, std::shared_ptr<Timings> timings)
      : job_(std::move(job)),
        listener_(std::move(listener)),
        timings_(std::move(timings)),
        unfinished_(job_.requests.size()) {
    for (size_t i = 0; i < unfinished_; i += job_.answers_per_prompt)
      usage_.prompt_tokens += std::ssize(job_.requests[i].prompt);
    // A penalty keeps a record of each token.
    const Sampling& sampling = job_.requests.front().sampling;
    const bool has_penalty =
        sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
    token_bytes_ = has_penalty ? 96 : 16;
  }

  void start(Engine& engine, const std::stop_token& cancel) {
    // Events wait until the stream has begun.
    const std::scoped_lock lock(mutex_);
    try {
      handle_ = engine.submit(
          std::move(job_.requests),
          [self = shared_from_this()](size_t answer, const Event& event) { self->on_event(answer, event); });
      on_cancel_.emplace(cancel, [this] { handle_.cancel(); });
      if (!job_.streams) return;
      listener_.on_events(job_.writer->begin(usage_));
      has_streamed_ = true;
    } catch (...) {
      end(response_to_exception());
    }
  }

 private:
  void on_event(size_t answer, const Event& event) {
    const std::scoped_lock lock(mutex_);
    if (has_ended_) return;
    if (event.finish == Finish::cancelled || event.finish == Finish::error) {
      end(event.finish == Finish::error ? error_response(500, event.error)
                                        : error_response(kCancelledStatus, "the request was cancelled"));
      return;
    }
    try {
      record(answer, event);
      if (unfinished_ > 0) return;
      timings_->whole.add(age_.seconds());
      std::string last = job_.writer->end(usage_);
      if (job_.streams) listener_.on_events(std::exchange(last, {}));
      end({200, std::move(last)});
    } catch (...) {
      end(response_to_exception());
    }
  }

  void record(size_t answer, const Event& event) {
    if (event.token && usage_.completion_tokens++ == 0) timings_->first_token.add(age_.seconds());
    if (event.finish != Finish::none) {
      --unfinished_;
      if (answer % job_.answers_per_prompt == 0) usage_.cached_tokens += event.cached_tokens;
    }
    std::string events = job_.writer->add(answer, event);
    if (job_.streams && !events.empty()) listener_.on_events(std::move(events));
    const uint64_t needed = job_.writer->bytes() + token_bytes_ * usage_.completion_tokens;
    if (needed > job_.reserved) job_.memory.grow(needed - std::exchange(job_.reserved, needed));
  }

  void end(Response response) {
    has_ended_ = true;
    on_cancel_.reset();
    if (unfinished_ > 0) handle_.cancel();
    if (has_streamed_ && response.status != 200) listener_.on_events(job_.writer->fail(response));
    job_.writer.reset();
    std::exchange(listener_, {}).on_end(std::move(response));
  }

  std::mutex mutex_;
  Job job_;
  Listener listener_;
  std::shared_ptr<Timings> timings_;
  Stopwatch age_;
  RequestHandle handle_;  // fixed before on_cancel_ is set, which reads it without the lock
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
  size_t unfinished_;
  uint64_t token_bytes_;  // that the engine holds for each one generated
  bool has_streamed_ = false;
  bool has_ended_ = false;
  Usage usage_;
};

}  // namespace

void start_job(Engine& engine, Job job, Listener listener, const std::stop_token& cancel,
               std::shared_ptr<Timings> timings) {
  std::make_shared<Exchange>(std::move(job), std::move(listener), std::move(timings))->start(engine, cancel);
}

}  // namespace shoal::serving
