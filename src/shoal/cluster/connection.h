// Messages of any size on one gRPC stream, with heartbeats both ways.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "shoal/base/error.h"
#include "shoal/base/json_fwd.h"
#include "shoal/cluster/rpc.h"

namespace shoal::cluster {

// The message says why: "it was silent for 8 s".
class ConnectionLost : public Error {
 public:
  using Error::Error;
};

// Any thread may call anything, but the handlers must not destroy the connection.
class Connection {
 public:
  // Channels from 0 up are a job's. These are the cluster's own.
  static constexpr int kControl = -1;  // JSON
  static constexpr int kBallast = -2;  // dropped on arrival; for timing

  static constexpr std::string_view kWrongKey = "it has another cluster key, or is not a node";
  static constexpr std::string_view kWasSilent = "it was silent";
  static constexpr std::string_view kSaidGoodbye = "it left";

  using OnMessage = std::function<void(int channel, std::string bytes)>;
  using OnEnd = std::function<void(const std::string& why)>;

  // The other end is lost after `patience` seconds of silence. Time in which this process did not run, as
  // when it was stopped or its machine slept, is not counted.
  Connection(std::unique_ptr<RpcStream> stream, double patience);
  // Waits a moment for what was sent to arrive.
  ~Connection();

  void set_patience(double seconds) { patience_ = seconds; }

  // From now on heartbeats are asked for, and silence counted, only while someone waits for a message. Both
  // ends must call it.
  void keep_quiet() { is_quiet_ = true; }
  void count_waiter(int change) { waiters_ += change; }

  // Does not wait for a large message to leave. After the end it does nothing.
  void send(int channel, std::string bytes);
  // The same, but never waits.
  void post(int channel, std::string bytes);
  void say(const Json& message);

  // The next message on kControl. Throws ConnectionLost.
  Json hear();

  // From now on messages, and then the end, go to these instead, starting with those that are waiting.
  void hand_over(OnMessage on_message, OnEnd on_end);

  bool has_ended() const { return has_ended_; }
  // Ends it at once.
  void cut() { stream_->cancel(); }
  // Ends it once what was sent has arrived.
  void say_goodbye();

  // Sent and received, without TLS's and HTTP/2's own.
  uint64_t bytes_moved() const { return bytes_moved_; }

 private:
  struct Parcel {
    int channel;
    std::string bytes;
  };

  void write(const Parcel& parcel);
  void keep_writing();
  // Returns why it ended.
  std::string keep_reading();
  void arrive(Parcel parcel);
  void finish(const std::string& why);

  std::unique_ptr<RpcStream> stream_;
  std::atomic<double> patience_;
  std::atomic<uint64_t> bytes_moved_ = 0;
  std::atomic<bool> is_quiet_ = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> owes_heartbeat_ = false;

  std::mutex out_mutex_;
  std::condition_variable out_changed_;
  std::deque<Parcel> outbox_;
  bool is_writing_ = false;
  std::atomic<bool> has_ended_ = false;

  std::mutex in_mutex_;
  std::condition_variable in_changed_;
  std::deque<Parcel> inbox_;
  std::optional<std::string> why_ended_;
  OnMessage on_message_;
  OnEnd on_end_;

  std::jthread writer_;
  std::jthread reader_;
};

}  // namespace shoal::cluster
