// Some of a job's ranks, in an order, and what they can do together with bytes.
#pragma once

#include <memory>
#include <vector>

#include "shoal/comm/links.h"

namespace shoal {

// Cheap to copy. Every member must make the same collective calls in the same order.
class Group {
 public:
  // This rank alone.
  Group() = default;
  // `ranks` includes `own_rank`. Without links the group has only its sizes, which is all that a plan needs.
  Group(std::shared_ptr<Links> links, std::vector<int> ranks, int own_rank, Channel channel);

  int size() const { return members_ ? static_cast<int>(members_->size()) : 1; }
  // This rank's place among the members.
  int index() const { return index_; }
  int rank_of(int member) const { return members_ ? (*members_)[member] : 0; }

  void send(int member, Message message) const;
  Message receive(int member) const;
  // As the links' own, for a failure that this rank's main thread might never hear of.
  void abandon(const std::string& reason) const;
  bool has_links() const { return links_ != nullptr; }

  // Member i is sent outgoing[i]; the result holds what each member sent here.
  std::vector<Message> all_to_all(std::vector<Message> outgoing) const;
  std::vector<Message> all_gather(const Message& own) const;

  // Adds up the members' lists, in their order, so that all get the same bits. Without links, just `own`.
  std::vector<double> sum(std::vector<double> own) const;

 private:
  std::shared_ptr<Links> links_;
  std::shared_ptr<const std::vector<int>> members_;
  int index_ = 0;
  Channel channel_ = Channel::compute;
};

}  // namespace shoal
