#include "shoal/comm/links.h"

#include <chrono>

namespace shoal {
namespace {

// Waking a thread takes about as long as a whole collective of a decoding step.
constexpr std::chrono::microseconds kPollTime{200};

class ThreadLinks final : public Links {
 public:
  ThreadLinks(std::deque<ThreadLinks>& all, int rank, int size, bool spins)
      : Links(rank, size, spins), all_(all) {}

  void abandon(const std::string& reason) override {
    for (ThreadLinks& links : all_) links.break_off({rank(), reason});
  }

 private:
  void transmit(int peer, Channel channel, Message message) override {
    all_[peer].deliver(rank(), channel, std::move(message));
  }

  std::deque<ThreadLinks>& all_;
};

}  // namespace

void Links::check() const {
  const std::lock_guard lock(mutex_);
  if (broken_) throw RankLost(*broken_);
}

void Links::send(int peer, Channel channel, Message message) {
  check();
  if (peer == rank_) {
    deliver(peer, channel, std::move(message));
    return;
  }
  transmit(peer, channel, std::move(message));
}

Message Links::receive(int peer, Channel channel) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + kPollTime;
  const bool polls = spins_ && channel != Channel::background;
  for (std::unique_lock lock(mutex_);;) {
    if (std::deque<Message>& queue = queues_[{peer, channel}]; !queue.empty()) {
      Message message = std::move(queue.front());
      queue.pop_front();
      return message;
    }
    if (broken_) throw RankLost(*broken_);
    if (!polls || Clock::now() >= deadline) {
      count_waiter(peer, 1);
      changed_.wait(lock);
      count_waiter(peer, -1);
      continue;
    }
    const uint64_t seen = deliveries_;
    lock.unlock();
    while (deliveries_ == seen && Clock::now() < deadline) {
    }
    lock.lock();
  }
}

void Links::deliver(int peer, Channel channel, Message message) {
  {
    const std::lock_guard lock(mutex_);
    queues_[{peer, channel}].push_back(std::move(message));
  }
  ++deliveries_;
  changed_.notify_all();
}

void Links::break_off(const RankLost& cause) {
  {
    const std::lock_guard lock(mutex_);
    if (!broken_) broken_ = cause;
  }
  changed_.notify_all();
}

std::vector<std::shared_ptr<Links>> link_threads(int ranks, bool spins) {
  const auto all = std::make_shared<std::deque<ThreadLinks>>();
  std::vector<std::shared_ptr<Links>> ends;
  ends.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    ends.emplace_back(all, &all->emplace_back(*all, rank, ranks, spins));
  return ends;
}

}  // namespace shoal
