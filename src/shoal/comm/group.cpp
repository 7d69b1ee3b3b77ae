#include "shoal/comm/group.h"

#include <algorithm>

#include "shoal/comm/wire.h"

namespace shoal {

Group::Group(std::shared_ptr<Links> links, std::vector<int> ranks, int own_rank, Channel channel)
    : links_(std::move(links)),
      members_(std::make_shared<const std::vector<int>>(std::move(ranks))),
      index_(static_cast<int>(std::ranges::find(*members_, own_rank) - members_->begin())),
      channel_(channel) {
  if (index_ == size()) fail("rank {} is not in its own group", own_rank);
}

void Group::send(int member, Message message) const {
  if (!links_) fail("a group without links cannot send");
  links_->send(rank_of(member), channel_, std::move(message));
}

Message Group::receive(int member) const {
  if (!links_) fail("a group without links cannot receive");
  return links_->receive(rank_of(member), channel_);
}

void Group::abandon(const std::string& reason) const {
  links_->abandon(fmt::format("rank {} failed: {}", links_->rank(), reason));
}

std::vector<Message> Group::all_to_all(std::vector<Message> outgoing) const {
  // Each member starts with its neighbour, so that no one is sent everything at once.
  for (int hop = 1; hop < size(); ++hop) {
    const int member = (index_ + hop) % size();
    send(member, std::move(outgoing[member]));
  }
  for (int member = 0; member < size(); ++member) {
    if (member != index_) outgoing[member] = receive(member);
  }
  return outgoing;
}

std::vector<Message> Group::all_gather(const Message& own) const {
  return all_to_all(std::vector<Message>(size(), own));
}

std::vector<double> Group::sum(std::vector<double> own) const {
  if (!links_ || size() == 1) return own;
  if (index_ > 0) {
    send(0, WireWriter().put(own).take());
    return WireReader(receive(0)).list<double>();
  }
  for (int member = 1; member < size(); ++member) {
    const std::vector<double> other = WireReader(receive(member)).list<double>();
    if (other.size() != own.size()) fail("rank {} is out of step: it sent other sums", rank_of(member));
    std::ranges::transform(own, other, own.begin(), std::plus());
  }
  for (int member = 1; member < size(); ++member) send(member, WireWriter().put(own).take());
  return own;
}

}  // namespace shoal
