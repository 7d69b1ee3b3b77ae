// Messages between every two of a launcher's processes.
#pragma once

#include <functional>
#include <memory>

#include "shoal/comm/launch/rendezvous.h"

namespace shoal {

// A peer's messages arrive in the order they were sent.
class RankPairs {
 public:
  // Called on a thread for each peer.
  struct Listener {
    std::function<void(int peer, uint8_t tag, Message message)> on_message;
    std::function<void(int peer)> on_progress;  // a message, or a piece of a long one, has come
    std::function<void(int peer)> on_closed;    // perhaps more than once, and also from send()
  };

  // What has not been sent yet is dropped.
  virtual ~RankPairs() = default;

  virtual void listen(Listener listener) = 0;

  // Does not wait. Any thread may call it, once listen() has been.
  virtual void send(int peer, uint8_t tag, Message message) = 0;
  // Waits until all that is for the peer has been sent, or has failed to be, or the time is over.
  virtual void flush(int peer, Deadline deadline) = 0;
};

// Each connects to all the others within `seconds`, and listens on this rank's `address` only until then.

// Only the ranks that have met can connect, and all that they send is encrypted.
std::unique_ptr<RankPairs> pair_over_tls(const Rendezvous& rendezvous, const std::string& address,
                                         double seconds);
// Admits as that does, and then sends plainly: no other user can read or enter a connection on loopback.
std::unique_ptr<RankPairs> pair_over_loopback(const Rendezvous& rendezvous, double seconds);
// Whoever calls a port first is taken for the peer, and nothing is encrypted. Throws InputError if this build
// has no Gloo.
std::unique_ptr<RankPairs> pair_over_gloo(const Rendezvous& rendezvous, const std::string& address,
                                          double seconds);

}  // namespace shoal
