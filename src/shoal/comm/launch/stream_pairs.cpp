// Pairs on TCP connections of their own, one for each direction, since one thread alone may use a TLS stream.
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "shoal/base/wording.h"
#include "shoal/comm/launch/pairs.h"
#include "shoal/comm/wire.h"

namespace shoal {
namespace {

// A short message leaves in one piece with its tag and size. Each piece of a long one is a sign of life.
constexpr size_t kFrameHeadBytes = sizeof(uint8_t) + sizeof(size_t);
constexpr size_t kJoinedBytes = size_t{64} << 10;
constexpr size_t kReadPieceBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kRedialTime{50};
constexpr Deadline kNever = Deadline::max();

// Where a rank listens. The key is that door's alone, so a call cannot be diverted to another rank or job.
struct Invitation {
  std::string address;
  uint16_t port = 0;
  std::string key;
};

std::vector<Invitation> exchange_invitations(const Rendezvous& rendezvous, const Invitation& own) {
  std::vector<Invitation> invitations;
  for (const Message& message :
       rendezvous.all_gather(WireWriter().put(own.address).put(own.port).put(own.key).take())) {
    WireReader reader(message);
    invitations.push_back({std::string(reader.bytes()), reader.get<uint16_t>(), std::string(reader.bytes())});
  }
  return invitations;
}

std::unique_ptr<TlsSocket> dial(int from, int to, const Invitation& invitation, Deadline deadline) {
  const TlsKey key(invitation.key);
  for (;; std::this_thread::sleep_for(kRedialTime)) {
    try {
      std::optional<Socket> socket = Socket::connect_to_any({invitation.address}, invitation.port);
      if (!socket) fail("nobody answers");
      std::unique_ptr<TlsSocket> line = TlsSocket::call(std::move(*socket), key, deadline);
      line->write(WireWriter().put(from).take(), deadline);
      line->read(1, deadline);
      return line;
    } catch (const Error& error) {
      if (!has_passed(deadline)) continue;
      fail("rank {} cannot connect to rank {} at {}, port {}: {}; GLOO_SOCKET_IFNAME picks another interface",
           from, to, invitation.address, invitation.port, error.what());
    }
  }
}

class StreamPairs final : public RankPairs {
 public:
  StreamPairs(const Rendezvous& rendezvous, const std::string& address, double seconds, bool encrypts)
      : rank_(rendezvous.rank()), encrypts_(encrypts), peers_(rendezvous.size()) {
    const TlsKey key = TlsKey::random();
    TlsDoor door(Socket::listen_on(address), key);
    const std::vector<Invitation> invitations =
        exchange_invitations(rendezvous, {address, door.port(), key.bytes()});
    const Deadline deadline = deadline_in(seconds);
    std::future<void> answering = std::async(std::launch::async, [&] { answer_all(door, deadline); });
    for (int step = 1; step < rendezvous.size(); ++step) {
      const int peer = (rank_ + step) % rendezvous.size();
      peers_[peer].outgoing = dial(rank_, peer, invitations[peer], deadline);
    }
    answering.get();
  }

  ~StreamPairs() override {
    for (Peer& peer : peers_) {
      if (!peer.outgoing) continue;
      close(peer);
      peer.outgoing->plain().shut_down();
      peer.incoming->plain().shut_down();
    }
    for (Peer& peer : peers_) {
      if (peer.sender.joinable()) peer.sender.join();
      if (peer.receiver.joinable()) peer.receiver.join();
    }
  }

  void listen(Listener listener) override {
    listener_ = std::move(listener);
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peer == rank_) continue;
      peers_[peer].sender = std::thread([this, peer] { send_queued(peers_[peer]); });
      peers_[peer].receiver = std::thread([this, peer] { receive_all(peer); });
    }
  }

  void send(int peer, uint8_t tag, Message message) override {
    Peer& to = peers_[peer];
    {
      const std::lock_guard lock(to.mutex);
      if (!to.is_closed) to.unsent.emplace_back(tag, std::move(message));
    }
    to.changed.notify_all();
  }

  void flush(int peer, Deadline deadline) override {
    Peer& to = peers_[peer];
    std::unique_lock lock(to.mutex);
    to.changed.wait_until(lock, deadline, [&] { return to.is_closed || to.unsent.empty(); });
  }

 private:
  struct Peer {
    std::unique_ptr<TlsSocket> outgoing, incoming;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::pair<uint8_t, Message>> unsent;  // the first stays while it is being written
    bool is_closed = false;
    std::thread sender, receiver;
  };

  void answer_all(TlsDoor& door, Deadline deadline) {
    for (size_t answered = 1; answered < peers_.size(); ++answered) {
      std::unique_ptr<TlsSocket> line = door.admit(deadline);
      if (!line)
        fail("rank {} was not called by rank {}; see --rank-timeout", rank_, comma_list(uncalling()));
      const int from = WireReader(line->read(sizeof(int), deadline)).get<int>();
      if (from == rank_ || from < 0 || from >= std::ssize(peers_) || peers_[from].incoming)
        fail("two processes say that they are rank {}", from);
      line->write(".", deadline);
      peers_[from].incoming = std::move(line);
    }
  }

  std::vector<std::string> uncalling() const {
    std::vector<std::string> ranks;
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peer != rank_ && !peers_[peer].incoming) ranks.push_back(std::to_string(peer));
    }
    return ranks;
  }

  const ByteStream& stream_of(const TlsSocket& line) const {
    if (encrypts_) return line;
    return line.plain();
  }

  static void close(Peer& peer) {
    const std::lock_guard lock(peer.mutex);
    peer.is_closed = true;
    peer.changed.notify_all();
  }

  // A failure is left for the receiver to report, which first hears the peer's last words.
  void send_queued(Peer& peer) const try {
    const ByteStream& stream = stream_of(*peer.outgoing);
    for (std::unique_lock lock(peer.mutex);;) {
      peer.changed.wait(lock, [&] { return peer.is_closed || !peer.unsent.empty(); });
      if (peer.is_closed) return;
      {
        const auto [tag, message] = std::move(peer.unsent.front());
        lock.unlock();
        const Message head = WireWriter().put(tag).put(message.size()).take();
        const bool is_short = message.size() <= kJoinedBytes;
        stream.write(is_short ? head + message : head, kNever);
        if (!is_short) stream.write(message, kNever);
      }
      lock.lock();
      peer.unsent.pop_front();
      peer.changed.notify_all();
    }
  } catch (const std::exception&) {
    close(peer);
    peer.outgoing->plain().shut_down();
  }

  void receive_all(int from) const try {
    const ByteStream& stream = stream_of(*peers_[from].incoming);
    while (true) {
      const Message head = stream.read(kFrameHeadBytes, kNever);
      WireReader reader(head);
      const auto tag = reader.get<uint8_t>();
      Message message(reader.get<size_t>(), '\0');
      listener_.on_progress(from);
      for (size_t at = 0; at < message.size(); at += kReadPieceBytes) {
        stream.read_into({&message[at], std::min(kReadPieceBytes, message.size() - at)}, kNever);
        listener_.on_progress(from);
      }
      listener_.on_message(from, tag, std::move(message));
    }
  } catch (const std::exception&) {
    listener_.on_closed(from);
  }

  int rank_;
  bool encrypts_;
  Listener listener_;
  std::deque<Peer> peers_;
};

}  // namespace

std::unique_ptr<RankPairs> pair_over_tls(const Rendezvous& rendezvous, const std::string& address,
                                         double seconds) {
  return std::make_unique<StreamPairs>(rendezvous, address, seconds, true);
}

std::unique_ptr<RankPairs> pair_over_loopback(const Rendezvous& rendezvous, double seconds) {
  return std::make_unique<StreamPairs>(rendezvous, "127.0.0.1", seconds, false);
}

}  // namespace shoal
