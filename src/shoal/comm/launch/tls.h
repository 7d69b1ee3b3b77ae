// Connections that open only between holders of one key: TLS 1.3 with a pre-shared key and a fresh exchange.
// The process must ignore SIGPIPE.
#pragma once

#include <deque>
#include <memory>

#include "shoal/base/error.h"
#include "shoal/comm/launch/socket.h"

struct ssl_ctx_st;
struct ssl_st;

namespace shoal {

// The other end speaks this protocol, but has another key.
class WrongKey : public Error {
 public:
  using Error::Error;
};

class TlsKey {
 public:
  // `bytes`, at most 64, must be too many to guess: whoever is called with them can try guesses at leisure.
  explicit TlsKey(std::string bytes);
  static TlsKey random();

  const std::string& bytes() const { return *bytes_; }

 private:
  friend class TlsSocket;

  std::shared_ptr<std::string> bytes_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// For one thread at a time.
class TlsSocket final : public ByteStream {
 public:
  // Returns once the other end has proved the key. Throws WrongKey, or else Error.
  static std::unique_ptr<TlsSocket> call(Socket socket, const TlsKey& key, Deadline deadline);

  void write(std::string_view bytes, Deadline deadline) const override;
  void read_into(std::span<char> bytes, Deadline deadline) const override;

  // Both ends may go on over this alone, once the writer knows that all it encrypted has been read.
  const Socket& plain() const { return socket_; }

 private:
  friend class TlsDoor;

  TlsSocket(Socket socket, TlsKey key, bool is_caller);

  // The event of poll() that a call of OpenSSL with this result waits for; 0 if it is done.
  short awaited_after(int result) const;
  // Takes the handshake as far as it can go without waiting, and returns as that does.
  short shake_hands() const;
  bool has_shown_key() const;
  template <class Call>
  void complete(const Call& call, Deadline deadline) const;

  Socket socket_;
  TlsKey key_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  mutable size_t bytes_under_key_ = 0;
};

// Admits the callers of a listener who prove the key. The others are sent at most TLS's refusal, and hold
// nobody up, whatever they send or withhold.
class TlsDoor {
 public:
  TlsDoor(Socket listener, TlsKey key) : listener_(std::move(listener)), key_(std::move(key)) {}

  uint16_t port() const { return listener_.own_port(); }

  // Null at the deadline.
  std::unique_ptr<TlsSocket> admit(Deadline deadline);
  // The address of the first caller that had another key, or "".
  const std::string& first_refused() const { return first_refused_; }

 private:
  struct Caller {
    std::unique_ptr<TlsSocket> socket;  // null once admitted or turned away
    std::string address;
    short awaited = 0;
  };

  void take_call();
  void make_room();
  std::unique_ptr<TlsSocket> hear(Caller& caller);

  Socket listener_;
  TlsKey key_;
  std::deque<Caller> callers_;  // oldest first
  std::string first_refused_;
};

}  // namespace shoal
