#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"
#include "shoal/data/dataset.h"
#include "shoal/data/pipeline/batcher.h"
#include "shoal/data/pipeline/scan.h"

namespace shoal {

// The queue between the preparing thread and training. Both own it, since the thread may be left behind.
class BatchQueue {
 public:
  BatchQueue(std::shared_ptr<const Corpus> corpus, size_t batch_size, std::string_view position)
      : corpus_(std::move(corpus)),
        reporter_(corpus_->reporter.get()),
        batcher_(*corpus_, batch_size, position, reporter_, closed_) {}

  void produce() {
    std::exception_ptr error;
    try {
      while (std::optional<DataBatch> batch = batcher_.next()) {
        if (!push(std::move(*batch))) break;
      }
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    error_ = error;
    ended_ = true;
    changed_.notify_all();
  }

  std::optional<DataBatch> pop() {
    // A signal handler can set the stop flag but cannot wake a condition variable.
    constexpr auto kStopPoll = std::chrono::milliseconds(50);
    const std::atomic<bool>* stop = corpus_->context.stop;
    std::unique_lock lock(mutex_);
    while (stop == nullptr || !stop->load()) {
      if (!changed_.wait_for(lock, kStopPoll, [&] { return !ready_.empty() || ended_; })) continue;
      if (ready_.empty()) return finish();
      DataBatch batch = std::move(ready_.front());
      ready_.pop_front();
      changed_.notify_all();
      return batch;
    }
    return std::nullopt;
  }

  void warn_of_losses_so_far() {
    const std::scoped_lock lock(mutex_);
    for (size_t index = 0; index < counts_.size(); ++index) {
      const SourcePass pass = SourcePass::of(*corpus_, index);
      warn_of_losses(pass, counts_[index], pass.source().name + ", so far");
    }
  }

  // Returns whether the thread is sure to end soon. One that reads a pipe may wait for ever.
  bool close() {
    reporter_.disconnect();
    std::unique_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
    constexpr auto kPatience = std::chrono::milliseconds(500);
    return !corpus_->is_stream() || changed_.wait_for(lock, kPatience, [&] { return ended_; });
  }

 private:
  bool push(DataBatch batch) {
    constexpr size_t kBatchesAhead = 4;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.size() < kBatchesAhead || closed_; });
    ready_.push_back(std::move(batch));
    counts_ = batcher_.counts();
    changed_.notify_all();
    return !closed_;
  }

  std::nullopt_t finish() {
    if (error_) std::rethrow_exception(error_);
    reporter_.warn(
        fmt::format("the stream of data has ended, and at over {} it was not kept for another round",
                    human_bytes(kMaxKeptStreamBytes)));
    return std::nullopt;
  }

  std::shared_ptr<const Corpus> corpus_;
  PassReporter reporter_;
  std::atomic<bool> closed_ = false;
  Batcher batcher_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<DataBatch> ready_;
  std::vector<DataCounts> counts_;  // of each source
  bool ended_ = false;
  std::exception_ptr error_;
};

struct TrainingStream::State {
  explicit State(std::shared_ptr<BatchQueue> given)
      : queue(std::move(given)), thread(&BatchQueue::produce, queue) {}

  ~State() {
    if (queue->close()) {
      thread.join();
    } else {
      thread.detach();
    }
  }

  std::shared_ptr<BatchQueue> queue;
  std::thread thread;
};

TrainingStream::TrainingStream(std::shared_ptr<const Corpus> corpus, int64_t batch_size,
                               std::string_view position) {
  if (batch_size < 1) fail_input("--batch-size must be at least 1, not {}", batch_size);
  state_ = std::make_unique<State>(std::make_shared<BatchQueue>(std::move(corpus), batch_size, position));
}

TrainingStream::~TrainingStream() = default;
TrainingStream::TrainingStream(TrainingStream&&) noexcept = default;
TrainingStream& TrainingStream::operator=(TrainingStream&&) noexcept = default;

std::optional<DataBatch> TrainingStream::next() { return state_->queue->pop(); }

void TrainingStream::warn_of_losses() { state_->queue->warn_of_losses_so_far(); }

}  // namespace shoal
