// Pairs on Gloo's TCP transport.
#include <gloo/transport/tcp/device.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "shoal/comm/launch/pairs.h"
#include "shoal/comm/wire.h"

namespace shoal {
namespace {

// Gloo sends only once the receiver has offered a buffer, so a few for the heads of messages are always on
// offer. A short message travels in its head; a long one follows in pieces, each a sign of life.
constexpr uint64_t kHeadSlot = 0;
constexpr uint64_t kPieceSlot = 1;
constexpr size_t kHeadsOnOffer = 4;
constexpr size_t kShortBytes = size_t{16} << 10;
constexpr size_t kHeadBytes = kShortBytes + 32;
constexpr size_t kPieceBytes = size_t{4} << 20;

// A wait that times out in Gloo closes every pair, so none may.
constexpr std::chrono::hours kForever{24 * 365 * 100};

std::shared_ptr<gloo::transport::Device> open_device(const std::string& address) try {
  return gloo::transport::tcp::CreateDevice(address.c_str());
} catch (const std::exception& error) {
  fail("cannot listen on {}: {}", address, error.what());
}

class GlooPairs final : public RankPairs {
 public:
  GlooPairs(const Rendezvous& rendezvous, const std::string& own_address, double seconds);
  ~GlooPairs() override;

  void listen(Listener listener) override;
  void send(int peer, uint8_t tag, Message message) override;
  void flush(int peer, Deadline deadline) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct GlooPairs::State {
  // Bytes that Gloo reads or writes in the background. The buffer goes first, which waits for Gloo to let go.
  struct Transfer {
    Transfer(gloo::transport::Context& context, Message given)
        : bytes(std::move(given)), buffer(context.createUnboundBuffer(bytes.data(), bytes.size())) {}

    Message bytes;
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
    int pieces = 0;
  };

  struct Peer {
    std::mutex sending;
    std::deque<std::unique_ptr<Transfer>> unsent;
    gloo::transport::UnboundBuffer* awaited = nullptr;
    std::condition_variable has_unsent;
    std::thread receiver, sweeper;
  };

  explicit State(int size) : peers(size) {}

  // False if it is time to stop.
  bool await(int from, const Transfer& transfer) {
    const auto watch = [&](gloo::transport::UnboundBuffer* buffer) {
      const std::lock_guard lock(mutex);
      peers[from].awaited = buffer;
      return !is_stopping;
    };
    bool has_come = false;
    try {
      has_come = watch(transfer.buffer.get()) && transfer.buffer->waitRecv(kForever);
    } catch (const std::exception&) {
      watch(nullptr);
      throw;
    }
    watch(nullptr);
    if (has_come) listener.on_progress(from);
    return has_come;
  }

  std::optional<Message> receive_pieces(int from, size_t size) {
    Transfer body(*context, Message(size, '\0'));
    for (size_t at = 0; at < size; at += kPieceBytes, ++body.pieces)
      body.buffer->recv(from, kPieceSlot, at, std::min(kPieceBytes, size - at));
    for (; body.pieces > 0; --body.pieces) {
      if (!await(from, body)) return std::nullopt;
    }
    return std::move(body.bytes);
  }

  void receive(int from) try {
    std::deque<Transfer> heads;
    while (heads.size() < kHeadsOnOffer)
      heads.emplace_back(*context, Message(kHeadBytes, '\0')).buffer->recv(from, kHeadSlot);
    for (size_t next = 0; await(from, heads[next]); next = (next + 1) % kHeadsOnOffer) {
      WireReader head(heads[next].bytes);
      const auto tag = head.get<uint8_t>();
      const auto size = head.get<size_t>();
      std::optional<Message> message =
          size > kShortBytes ? receive_pieces(from, size) : Message(head.bytes());
      if (!message) return;
      listener.on_message(from, tag, std::move(*message));
      heads[next].buffer->recv(from, kHeadSlot);
    }
  } catch (const std::exception&) {
    listener.on_closed(from);
  }

  void post(int to, uint64_t slot, Message bytes) {
    auto transfer = std::make_unique<Transfer>(*context, std::move(bytes));
    const size_t size = transfer->bytes.size();
    for (size_t at = 0; at < size; at += kPieceBytes, ++transfer->pieces)
      transfer->buffer->send(to, slot, at, std::min(kPieceBytes, size - at));
    const std::lock_guard lock(mutex);
    peers[to].unsent.push_back(std::move(transfer));
    peers[to].has_unsent.notify_one();
  }

  // Frees each message once it has gone.
  void sweep(Peer& peer) {
    for (std::unique_lock lock(mutex);;) {
      peer.has_unsent.wait(lock, [&] { return is_stopping || !peer.unsent.empty(); });
      if (is_stopping) return;
      Transfer& transfer = *peer.unsent.front();
      lock.unlock();
      try {
        while (transfer.pieces > 0 && transfer.buffer->waitSend(kForever)) --transfer.pieces;
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the receiver or a send reports it
      }
      lock.lock();
      std::unique_ptr<Transfer> sent = std::move(peer.unsent.front());
      peer.unsent.pop_front();
      has_sent.notify_all();
      lock.unlock();
      sent.reset();
      lock.lock();
    }
  }

  std::shared_ptr<gloo::transport::Context> context;
  Listener listener;
  std::mutex mutex;  // for all below, but Peer::sending
  std::condition_variable has_sent;
  std::deque<Peer> peers;
  bool is_stopping = false;
};

GlooPairs::GlooPairs(const Rendezvous& rendezvous, const std::string& own_address, double seconds)
    : state_(std::make_unique<State>(rendezvous.size())) {
  state_->context = open_device(own_address)->createContext(rendezvous.rank(), rendezvous.size());
  gloo::transport::Context& context = *state_->context;
  context.setTimeout(std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000 / 5)));  // it waits five
  std::vector<Message> addresses(rendezvous.size());
  for (int peer = 0; peer < rendezvous.size(); ++peer) {
    if (peer == rendezvous.rank()) continue;
    const std::vector<char> address = context.createPair(peer)->address().bytes();
    addresses[peer].assign(address.begin(), address.end());
  }
  addresses = rendezvous.all_to_all(addresses);
  for (int peer = 0; peer < rendezvous.size(); ++peer) {
    try {
      if (peer != rendezvous.rank())
        context.getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
    } catch (const std::exception& error) {
      fail("rank {} cannot connect to rank {}; GLOO_SOCKET_IFNAME picks another interface. Gloo says: {}",
           rendezvous.rank(), peer, error.what());
    }
  }
}

GlooPairs::~GlooPairs() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->is_stopping = true;
    for (State::Peer& peer : state_->peers) {
      if (peer.awaited != nullptr) peer.awaited->abortWaitRecv();
      if (!peer.unsent.empty()) peer.unsent.front()->buffer->abortWaitSend();
      peer.has_unsent.notify_one();
    }
  }
  for (State::Peer& peer : state_->peers) {
    if (peer.receiver.joinable()) peer.receiver.join();
    if (peer.sweeper.joinable()) peer.sweeper.join();
  }
}

void GlooPairs::listen(Listener listener) {
  State* state = state_.get();
  state->listener = std::move(listener);
  for (int peer = 0; peer < state->context->size; ++peer) {
    if (peer == state->context->rank) continue;
    state->peers[peer].receiver = std::thread([=] { state->receive(peer); });
    state->peers[peer].sweeper = std::thread([=] { state->sweep(state->peers[peer]); });
  }
}

void GlooPairs::send(int peer, uint8_t tag, Message message) {
  const bool is_short = message.size() <= kShortBytes;
  WireWriter head;
  head.put(tag).put(message.size());
  if (is_short) head.put(message);
  try {
    const std::lock_guard lock(state_->peers[peer].sending);
    state_->post(peer, kHeadSlot, head.take());
    if (!is_short) state_->post(peer, kPieceSlot, std::move(message));
  } catch (const std::exception&) {
    state_->listener.on_closed(peer);
  }
}

void GlooPairs::flush(int peer, Deadline deadline) {
  std::unique_lock lock(state_->mutex);
  state_->has_sent.wait_until(lock, deadline, [&] { return state_->peers[peer].unsent.empty(); });
}

}  // namespace

std::unique_ptr<RankPairs> pair_over_gloo(const Rendezvous& rendezvous, const std::string& address,
                                          double seconds) {
  return std::make_unique<GlooPairs>(rendezvous, address, seconds);
}

}  // namespace shoal
