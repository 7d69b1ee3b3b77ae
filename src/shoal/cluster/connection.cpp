#include "shoal/cluster/connection.h"

#include <cstring>

#include "shoal/base/json.h"

namespace shoal::cluster {
namespace {

constexpr int kHeartbeat = -3;
constexpr int kGoodbye = -4;
constexpr int kPing = -5;  // asks for a heartbeat
constexpr auto kBeat = std::chrono::milliseconds(250);
// Each piece that arrives is a sign of life, so even on a slow link a piece must take little time.
constexpr size_t kPieceBytes = 64 << 10;

struct PieceHeader {
  int64_t channel;
  uint64_t total;  // of the whole message
};

std::string plain_cause(std::string_view account) {
  const auto mentions = [&](std::string_view words) { return account.find(words) != std::string_view::npos; };
  if (mentions("Ssl handshake failed") || mentions("CERTIFICATE_VERIFY_FAILED"))
    return std::string(Connection::kWrongKey);
  if (mentions("refused")) return "nothing listens there";
  if (mentions("failed to connect")) return "it cannot be reached";
  return "its connection closed";
}

}  // namespace

Connection::Connection(std::unique_ptr<RpcStream> stream, double patience)
    : stream_(std::move(stream)), patience_(patience), writer_([this] { keep_writing(); }), reader_([this] {
        try {
          finish(keep_reading());
        } catch (const std::exception& error) {
          finish(error.what());
        }
      }) {}

Connection::~Connection() {
  hand_over([](int, const std::string&) {}, [](const std::string&) {});
  say_goodbye();
  std::unique_lock lock(in_mutex_);
  in_changed_.wait_for(lock, 2 * kBeat, [&] { return why_ended_.has_value(); });
  cut();
}

void Connection::send(int channel, std::string bytes) {
  Parcel parcel{channel, std::move(bytes)};
  std::unique_lock lock(out_mutex_);
  if (has_ended_) return;
  // A small message leaves from this thread, since on busy cores another may wait milliseconds to run.
  if (parcel.bytes.size() <= kPieceBytes && outbox_.empty() && !is_writing_) {
    is_writing_ = true;
    lock.unlock();
    write(parcel);
    lock.lock();
    is_writing_ = false;
  } else {
    outbox_.push_back(std::move(parcel));
  }
  if (!outbox_.empty()) out_changed_.notify_one();
}

void Connection::post(int channel, std::string bytes) {
  const std::lock_guard lock(out_mutex_);
  if (has_ended_) return;
  outbox_.push_back({channel, std::move(bytes)});
  out_changed_.notify_one();
}

void Connection::say(const Json& message) { post(kControl, dump_json(message)); }

void Connection::say_goodbye() { post(kGoodbye, ""); }

Json Connection::hear() {
  const auto is_control = [](const Parcel& parcel) { return parcel.channel == kControl; };
  std::unique_lock lock(in_mutex_);
  in_changed_.wait(lock, [&] { return why_ended_ || std::ranges::any_of(inbox_, is_control); });
  const auto found = std::ranges::find_if(inbox_, is_control);
  if (found == inbox_.end()) throw ConnectionLost(*why_ended_);
  const std::string text = std::move(found->bytes);
  inbox_.erase(found);
  return parse_json(text, "a node's message");
}

void Connection::hand_over(OnMessage on_message, OnEnd on_end) {
  const std::lock_guard lock(in_mutex_);
  on_message_ = std::move(on_message);
  on_end_ = std::move(on_end);
  for (Parcel& parcel : std::exchange(inbox_, {})) on_message_(parcel.channel, std::move(parcel.bytes));
  if (why_ended_) on_end_(*why_ended_);
}

void Connection::write(const Parcel& parcel) {
  const PieceHeader header{parcel.channel, parcel.bytes.size()};
  std::string_view rest = parcel.bytes;
  do {
    const std::string_view piece = rest.substr(0, kPieceBytes);
    if (!stream_->write({reinterpret_cast<const char*>(&header), sizeof(header)}, piece)) return;
    bytes_moved_ += sizeof(header) + piece.size();
    rest.remove_prefix(piece.size());
  } while (!rest.empty());
}

void Connection::keep_writing() {
  std::unique_lock lock(out_mutex_);
  while (!has_ended_) {
    out_changed_.wait_for(lock, kBeat, [&] { return has_ended_ || (!outbox_.empty() && !is_writing_); });
    if (has_ended_ || is_writing_) continue;
    if (outbox_.empty()) {
      const bool asks = is_quiet_ && waiters_ > 0;
      if (!owes_heartbeat_.exchange(false) && is_quiet_ && !asks) continue;
      outbox_.push_back({asks ? kPing : kHeartbeat, ""});
    }
    const Parcel parcel = std::move(outbox_.front());
    outbox_.pop_front();
    is_writing_ = true;
    lock.unlock();
    write(parcel);
    lock.lock();
    is_writing_ = false;
  }
  outbox_.clear();
}

std::string Connection::keep_reading() {
  std::string piece;
  std::string message;
  for (double silence = 0; silence < patience_;) {
    const RpcStream::Read outcome = stream_->read(piece, kBeat.count());
    if (outcome == RpcStream::Read::ended) return plain_cause(piece);
    if (outcome == RpcStream::Read::nothing_yet) {
      silence = is_quiet_ && waiters_ == 0 ? 0 : silence + std::chrono::duration<double>(kBeat).count();
      continue;
    }
    silence = 0;
    bytes_moved_ += piece.size();
    PieceHeader header{};
    if (piece.size() >= sizeof(header)) std::memcpy(&header, piece.data(), sizeof(header));
    if (piece.size() < sizeof(header) || message.size() + piece.size() - sizeof(header) > header.total)
      return "it sent a malformed message";
    if (header.channel == kGoodbye) return std::string(kSaidGoodbye);
    // A ping may be queued behind a long message, so any piece counts as one.
    if (header.channel != kHeartbeat) owes_heartbeat_ = true;
    if (header.channel == kHeartbeat || header.channel == kPing || header.channel == kBallast) continue;
    message.reserve(header.total);
    message.append(piece, sizeof(header));
    if (message.size() == header.total)
      arrive({static_cast<int>(header.channel), std::exchange(message, {})});
  }
  return fmt::format("{} for {:g} s", kWasSilent, patience_.load());
}

void Connection::arrive(Parcel parcel) {
  const std::lock_guard lock(in_mutex_);
  if (on_message_) {
    on_message_(parcel.channel, std::move(parcel.bytes));
    return;
  }
  inbox_.push_back(std::move(parcel));
  in_changed_.notify_all();
}

void Connection::finish(const std::string& why) {
  cut();
  {
    const std::lock_guard lock(out_mutex_);
    has_ended_ = true;
    out_changed_.notify_all();
  }
  const std::lock_guard lock(in_mutex_);
  why_ended_ = why;
  in_changed_.notify_all();
  if (on_end_) on_end_(why);
}

}  // namespace shoal::cluster
