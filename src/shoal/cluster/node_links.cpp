#include "shoal/cluster/node_links.h"

#include "shoal/base/json.h"

namespace shoal::cluster {

NodeLinks::NodeLinks(int rank, std::vector<std::string> ids, OnLoss on_loss)
    : Links(rank, static_cast<int>(ids.size())),
      ids_(std::move(ids)),
      on_loss_(std::move(on_loss)),
      connections_(ids_.size()) {}

NodeLinks::~NodeLinks() {
  std::vector<std::unique_ptr<Connection>> closing;
  {
    const std::lock_guard lock(mutex_);
    closing.swap(connections_);
    on_loss_ = nullptr;
  }
  for (const auto& connection : closing) {
    if (connection) connection->say_goodbye();
  }
}

void NodeLinks::attach(int peer, std::unique_ptr<Connection> connection) {
  Connection& added = *connection;
  {
    const std::lock_guard lock(mutex_);
    if (connections_.at(peer)) fail("{} called twice", ids_[peer]);
    connections_[peer] = std::move(connection);
  }
  added.hand_over(
      [this, peer](int channel, std::string bytes) {
        if (channel != Connection::kControl) {
          deliver(peer, static_cast<Channel>(channel), std::move(bytes));
          return;
        }
        const Json news = parse_json(bytes, ids_[peer]);
        const int lost = news.at("lost");
        spread({lost >= 0 && lost < size() ? lost : peer, news.at("message")});
      },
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
  connections_[peer]->send(static_cast<int>(channel), std::move(message));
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
