#include "shoal/elastic/node_history.h"

namespace shoal::cluster {

void NodeHistory::note_loss(const NodeStatus& node, uint64_t planned_bytes, const std::string& message) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[node.instance];
  entry.message = message;
  entry.is_own =
      !message.starts_with("lost ") && message.find(" lost " + node.id + ": ") == std::string::npos;
  entry.has_left = entry.has_left || message.ends_with(kNodeStopped);
  const bool lacks_memory = message.find(kRanOutOfMemory) != std::string::npos;
  if (lacks_memory) entry.memory = planned_bytes / 4 * 3;
  if (entry.is_own && !lacks_memory) ++entry.own_failures;
  const Clock::time_point now = Clock::now();
  if (now > entry.rests_until + std::chrono::minutes(1)) entry.losses = 0;
  // The first loss may have been a pause, or another machine's fault.
  entry.rests_until = now + std::chrono::seconds((1 << std::min(entry.losses++, 8)) - 1) * 4;
}

void NodeHistory::note_leaving(const std::string& instance) {
  const std::lock_guard lock(mutex_);
  entries_[instance].has_left = true;
}

void NodeHistory::note_success() {
  const std::lock_guard lock(mutex_);
  for (auto& [instance, entry] : entries_) entry.own_failures = 0;
}

NodeHistory::Entry NodeHistory::entry_of(const std::string& instance) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(instance);
  return found == entries_.end() ? Entry() : found->second;
}

bool NodeHistory::is_resting(const std::string& instance, bool is_needed) const {
  const Entry entry = entry_of(instance);
  return entry.has_left || (Clock::now() < entry.rests_until && (entry.is_own || !is_needed));
}

bool NodeHistory::may_have_paused(const std::string& instance) const {
  const Entry entry = entry_of(instance);
  return !entry.has_left &&
         (entry.message.empty() || entry.message.find(Connection::kWasSilent) != std::string::npos);
}

uint64_t NodeHistory::proven_memory(const NodeStatus& node) const {
  return std::min(node.memory, entry_of(node.instance).memory);
}

std::string NodeHistory::own_failure(const std::string& instance, int times) const {
  const Entry entry = entry_of(instance);
  return entry.is_own && entry.own_failures >= times ? entry.message : "";
}

}  // namespace shoal::cluster
