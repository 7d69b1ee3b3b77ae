#include "shoal/elastic/cluster_watch.h"

#include <condition_variable>

#include "shoal/base/json.h"
#include "shoal/elastic/machines.h"

namespace shoal::cluster {

ClusterWatch::ClusterWatch(const Recipe& recipe, Reporter& reporter)
    : reporter_(reporter),
      peers_(peers_of(recipe)),
      follows_stored_key_(key_source(recipe.key_file) == KeySource::stored) {
  use_secret(find_cluster_secret(recipe.key_file, reporter));
  if (recipe.peer_wait > 0) {
    const auto is_enough = [&](const Attendance& seen) {
      return peers_.is_given() ? seen.absentees.empty() : !seen.members.empty();
    };
    wait_for_nodes([&] { return roster_->look(); }, peers_.is_given(), *recipe.peer_wait, is_enough,
                   reporter);
    look();
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any pause;
    while (!stop.stop_requested()) {
      look();
      std::unique_lock lock(mutex_);
      pause.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
    }
  });
}

std::string ClusterWatch::view() const {
  const std::scoped_lock lock(mutex_);
  return dump_json(view_.to_json());
}

void ClusterWatch::use_secret(std::string secret) {
  roster_.reset();
  roster_.emplace(network_.emplace(secret), peers_, NodeStatus());
  secret_ = std::move(secret);
}

void ClusterWatch::look() {
  try {
    const std::string secret = follows_stored_key_ ? stored_secret().value_or(secret_) : secret_;
    if (secret != secret_ || !roster_) use_secret(secret);
    const Attendance attendance = roster_->look();
    for (const Absentee& absentee : attendance.absentees) {
      if (absentee.is_refusal && warned_of_.insert(absentee.address).second)
        reporter_.warn(refusal_message(absentee));
    }
    const std::scoped_lock lock(mutex_);
    view_.update(attendance);
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    view_.set_problem(error.what());
  }
}

}  // namespace shoal::cluster
