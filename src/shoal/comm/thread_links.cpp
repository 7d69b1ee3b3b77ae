#include <deque>

#include "shoal/comm/links.h"

namespace shoal {
namespace {

class ThreadLinks final : public Links {
 public:
  ThreadLinks(std::deque<ThreadLinks>& all, int rank, int size, bool spins)
      : Links(rank, size, spins), all_(all) {}

  void abandon(const std::string& reason) override {
    for (ThreadLinks& links : all_) links.break_off({rank(), reason});
  }

 private:
  void transmit(int peer, Channel channel, Message message) override {
    all_[peer].deliver(rank(), channel, std::move(message));
  }

  std::deque<ThreadLinks>& all_;
};

}  // namespace

std::vector<std::shared_ptr<Links>> link_threads(int ranks, bool spins) {
  const auto all = std::make_shared<std::deque<ThreadLinks>>();
  std::vector<std::shared_ptr<Links>> ends;
  ends.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    ends.emplace_back(all, &all->emplace_back(*all, rank, ranks, spins));
  return ends;
}

}  // namespace shoal
