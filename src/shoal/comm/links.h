// One rank's connections to all the others. A transport derives from this, and only has to carry messages.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/error.h"

namespace shoal {

using Message = std::string;

// Messages from one rank to another keep their order within a channel, so threads that talk at the same time
// each need their own.
enum class Channel : uint8_t {
  control,     // the leader's commands, and the replies to them
  compute,     // collectives inside a pass
  background,  // collectives that overlap with it
  stages,      // activations and their gradients, between pipeline stages
  saving,      // checkpoints that are written in the background
  weights,     // for a rank that has no files to read them from
};

// In the reason that such a rank gives for failing.
constexpr std::string_view kRanOutOfMemory = "ran out of memory";

// The job cannot go on with these ranks. The message says which one failed, and how.
class RankLost : public Error {
 public:
  RankLost(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }

 private:
  int rank_;
};

// Any thread may call any of these. Once the links are broken, send throws RankLost, and so does receive when
// it would have to wait.
class Links {
 public:
  virtual ~Links() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Never waits for the peer to receive.
  void send(int peer, Channel channel, Message message);
  Message receive(int peer, Channel channel);

  // Throws RankLost if the links are broken.
  void check() const;

  // This rank has failed: breaks its own links and, as far as it can, the others', which are told the reason.
  virtual void abandon(const std::string& reason) { break_off({rank_, reason}); }

 protected:
  // With `spins`, receive polls for a moment before it sleeps: for ranks that have cores of their own.
  Links(int rank, int size, bool spins = false) : rank_(rank), size_(size), spins_(spins) {}

  // To another rank. Several threads may call it at once.
  virtual void transmit(int peer, Channel channel, Message message) = 0;

  // Told with 1 as a thread begins to sleep on that peer's message, and with -1 as it wakes. It must take no
  // lock.
  virtual void count_waiter(int /*peer*/, int /*change*/) {}

  void deliver(int peer, Channel channel, Message message);
  // The first cause is kept.
  void break_off(const RankLost& cause);

 private:
  int rank_;
  int size_;
  bool spins_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, Channel>, std::deque<Message>> queues_;
  std::optional<RankLost> broken_;
  std::atomic<uint64_t> deliveries_ = 0;
};

// Links for ranks that are threads of this process. A message changes hands without being copied.
std::vector<std::shared_ptr<Links>> link_threads(int ranks, bool spins = false);

}  // namespace shoal
