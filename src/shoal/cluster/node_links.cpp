#include "shoal/cluster/node_links.h"

#include "shoal/base/json.h"

namespace shoal::cluster {
namespace {

// A message that the leader passes on has this times the far node's rank added to its channel.
constexpr int kRelayed = 256;

}  // namespace

NodeLinks::NodeLinks(int rank, std::vector<std::string> ids, OnLoss on_loss, OnNotice on_notice)
    : Links(rank, static_cast<int>(ids.size())),
      ids_(std::move(ids)),
      on_loss_(std::move(on_loss)),
      on_notice_(std::move(on_notice)),
      connections_(ids_.size()) {}

NodeLinks::~NodeLinks() {
  std::vector<std::unique_ptr<Connection>> closing;
  {
    const std::lock_guard lock(mutex_);
    closing.swap(connections_);
    on_loss_ = nullptr;
    on_notice_ = nullptr;
  }
  for (const auto& connection : closing) {
    if (connection) connection->say_goodbye();
  }
}

void NodeLinks::attach(int peer, std::unique_ptr<Connection> connection) {
  Connection& added = *connection;
  if (rank() != 0 && peer != 0) added.keep_quiet();
  {
    const std::lock_guard lock(mutex_);
    if (connections_.at(peer)) fail("{} called twice", ids_[peer]);
    connections_[peer] = std::move(connection);
  }
  added.hand_over([this, peer](int channel, std::string bytes) { take(peer, channel, std::move(bytes)); },
                  [this, peer](const std::string& why) {
                    if (why == Connection::kSaidGoodbye && rank() != 0) {
                      // A node leaves only after the leader has, or after telling everyone of a loss.
                      if (peer != 0) return;
                      is_dismissed_ = !loss();
                      const std::lock_guard lock(mutex_);
                      if (!loss_) loss_ = RankLost(0, "the job ended");
                      break_off(*loss_);
                    } else {
                      lose(peer, why);
                    }
                  });
}

void NodeLinks::take(int peer, int channel, std::string bytes) {
  if (channel == Connection::kControl) {
    const Json notice = parse_json(bytes, ids_[peer]);
    if (notice.contains("lost")) {
      const int lost = notice["lost"];
      spread({lost >= 0 && lost < size() ? lost : peer, notice.at("message")});
    } else if (const std::lock_guard lock(mutex_); on_notice_) {
      on_notice_(peer, notice);
    }
    return;
  }
  if (peer == 0 && channel == static_cast<int>(Channel::control)) ++leaders_messages_;
  const int far = channel / kRelayed;
  if (far == 0 || rank() != 0) {
    deliver(far == 0 ? peer : far, static_cast<Channel>(channel % kRelayed), std::move(bytes));
  } else if (const std::lock_guard lock(mutex_); far < std::ssize(connections_) && connections_[far]) {
    connections_[far]->post(channel % kRelayed + kRelayed * peer, std::move(bytes));
  }
}

void NodeLinks::notify(const Json& notice) {
  const std::lock_guard lock(mutex_);
  for (int peer = 0; peer < (rank() == 0 ? size() : 1); ++peer) {
    if (connections_[peer]) connections_[peer]->say(notice);
  }
}

bool NodeLinks::is_attached(int peer) const {
  const std::lock_guard lock(mutex_);
  return connections_.at(peer) != nullptr;
}

void NodeLinks::abandon(const std::string& reason) {
  spread({rank(), fmt::format("{}: {}", ids_[rank()], reason)}, true);
}

void NodeLinks::lose(int peer, std::string_view why) {
  spread({peer, fmt::format("{}lost {}: {}", rank() == 0 ? "" : ids_[rank()] + " ", ids_[peer], why)});
}

std::optional<RankLost> NodeLinks::loss() const {
  const std::lock_guard lock(mutex_);
  return loss_;
}

uint64_t NodeLinks::bytes_moved() const {
  const std::lock_guard lock(mutex_);
  uint64_t bytes = 0;
  for (const auto& connection : connections_) bytes += connection ? connection->bytes_moved() : 0;
  return bytes;
}

void NodeLinks::transmit(int peer, Channel channel, Message message) {
  const int far = connections_[peer] ? 0 : peer;
  connections_[peer - far]->send(static_cast<int>(channel) + kRelayed * far, std::move(message));
}

void NodeLinks::count_waiter(int peer, int change) {
  if (connections_[peer]) connections_[peer]->count_waiter(change);
}

void NodeLinks::spread(const RankLost& cause, bool is_own) {
  const std::lock_guard lock(mutex_);
  if (loss_) return;
  loss_ = cause;
  for (const auto& connection : connections_) {
    if (connection) connection->say({{"lost", cause.rank()}, {"message", cause.what()}});
  }
  if (on_loss_ && !is_own) on_loss_(cause);
  break_off(cause);
}

}  // namespace shoal::cluster
