// The few TCP calls that ranks need.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shoal/base/system.h"

namespace shoal {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

// False at the deadline.
bool poll_until(std::span<pollfd> watched, Deadline deadline);

bool is_loopback(const std::string& host);

struct Interface {
  std::string host;
  uint32_t broadcast = 0;  // in network order
};

// The IPv4 addresses of the interfaces that are up, loopback included.
std::vector<Interface> local_interfaces();
// The numeric addresses of a host, each once. Empty if its name is unknown.
std::vector<std::string> addresses_of(const std::string& host);
// An address of the interface of that name. Empty if it has none.
std::string address_of_interface(const std::string& name);

// Its calls throw Error if the connection fails or closes, or the deadline passes.
class ByteStream {
 public:
  virtual void write(std::string_view bytes, Deadline deadline) const = 0;
  virtual void read_into(std::span<char> bytes, Deadline deadline) const = 0;

  std::string read(size_t count, Deadline deadline) const;
  // With their length in front, in 64 bits.
  void write_sized(std::string_view bytes, Deadline deadline) const;
  std::string read_sized(size_t most, Deadline deadline) const;

  virtual ~ByteStream() = default;
};

class Socket final : public ByteStream {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}

  // On those of the hosts' addresses if all are loopback, and otherwise on every address. Port 0 is any.
  static Socket listen_as(const std::vector<std::string>& hosts, uint16_t port);
  // On that address alone, at any port.
  static Socket listen_on(const std::string& address);
  // Tries every address of every host at once, for a moment, and keeps the first that answers.
  static std::optional<Socket> connect_to_any(const std::vector<std::string>& hosts, uint16_t port);

  explicit operator bool() const { return descriptor_.is_open(); }
  int number() const { return descriptor_.number(); }

  // Nothing if nobody is waiting. Throws Error if the process may open no more files.
  std::optional<Socket> accept_one() const;

  void write(std::string_view bytes, Deadline deadline) const override;
  void read_into(std::span<char> bytes, Deadline deadline) const override;
  // For an event of poll(). Throws Error at the deadline.
  void await(short event, Deadline deadline) const;
  // Fails the calls that other threads are in. What has been written is still sent.
  void shut_down() const;

  // Numeric.
  std::string own_address() const;
  std::string peer_address() const;
  uint16_t own_port() const;

 private:
  Descriptor descriptor_;
};

}  // namespace shoal
