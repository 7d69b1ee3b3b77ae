#include "shoal/comm/links.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

namespace shoal {
namespace {

// Waking a thread takes about as long as a whole collective of a decoding step.
constexpr std::chrono::microseconds kPollTime{200};

}  // namespace

struct Links::Inbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, Channel>, std::deque<Message>> queues;
  std::optional<RankLost> broken;
  std::atomic<uint64_t> deliveries = 0;

  std::optional<Message> take(int peer, Channel channel) {
    std::deque<Message>& queue = queues[{peer, channel}];
    if (queue.empty() && broken) throw RankLost(*broken);
    if (queue.empty()) return std::nullopt;
    Message message = std::move(queue.front());
    queue.pop_front();
    return message;
  }
};

Links::Links(int rank, int size, bool spins)
    : rank_(rank), size_(size), spins_(spins), inbox_(std::make_unique<Inbox>()) {}

Links::~Links() = default;

void Links::check() const {
  const std::lock_guard lock(inbox_->mutex);
  if (inbox_->broken) throw RankLost(*inbox_->broken);
}

void Links::send(int peer, Channel channel, Message message) {
  check();
  if (peer == rank_) {
    deliver(peer, channel, std::move(message));
    return;
  }
  if (channel == Channel::compute || channel == Channel::background || channel == Channel::stages)
    tensor_bytes_sent_ += message.size();
  transmit(peer, channel, std::move(message));
}

Message Links::receive(int peer, Channel channel) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + kPollTime;
  const bool polls = spins_ && channel != Channel::background;
  for (std::unique_lock lock(inbox_->mutex);;) {
    if (std::optional<Message> message = inbox_->take(peer, channel)) return std::move(*message);
    if (!polls || Clock::now() >= deadline) {
      inbox_->changed.wait(lock);
      continue;
    }
    const uint64_t seen = inbox_->deliveries;
    lock.unlock();
    while (inbox_->deliveries == seen && Clock::now() < deadline) {
    }
    lock.lock();
  }
}

void Links::deliver(int peer, Channel channel, Message message) {
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->queues[{peer, channel}].push_back(std::move(message));
  }
  ++inbox_->deliveries;
  inbox_->changed.notify_all();
}

void Links::break_off(const RankLost& cause) {
  {
    const std::lock_guard lock(inbox_->mutex);
    if (!inbox_->broken) inbox_->broken = cause;
  }
  inbox_->changed.notify_all();
}

}  // namespace shoal
