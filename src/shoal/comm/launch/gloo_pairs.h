// Messages between every two processes, over Gloo's TCP transport.
#pragma once

#include <functional>
#include <memory>

#include "shoal/comm/launch/rendezvous.h"

namespace shoal {

// A peer's messages arrive in the order they were sent.
class GlooPairs {
 public:
  // Called on a thread for each peer.
  struct Listener {
    std::function<void(int peer, uint8_t tag, Message message)> on_message;
    std::function<void(int peer)> on_progress;  // a message, or a piece of a long one, has come
    std::function<void(int peer)> on_closed;    // perhaps more than once, and also from send()
  };

  // Connects to all the others.
  GlooPairs(const LaunchEnvironment& launch, const Rendezvous& rendezvous, double seconds);
  // What has not been sent yet is dropped.
  ~GlooPairs();

  void listen(Listener listener);

  // Does not wait. Any thread may call it, once listen() has been.
  void send(int peer, uint8_t tag, Message message);
  // Waits until all that is for the peer has been sent, or has failed to be, or the time is over.
  void flush(int peer, Deadline deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
