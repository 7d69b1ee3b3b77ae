#include "shoal/runtime/rank_group.h"

#include "shoal/comm/commands.h"
#include "shoal/plan/profile.h"
#include "shoal/runtime/devices.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// A failure reaches the leader through the links.
template <class Work>
std::thread reporting_thread(const std::shared_ptr<Links>& links, Work work) {
  return std::thread([links, work = std::move(work)]() mutable {
    try {
      work();
    } catch (const std::exception& error) {
      links->abandon(error.what());
    }
  });
}

}  // namespace

RankGroup::RankGroup(JobSetup setup, const JobWeights& weights, Deployment& deployment, FileSystem& files)
    : setup_(std::move(setup)) {
  try {
    start(weights, deployment, files);
  } catch (...) {
    dismiss(true);
    throw;
  }
}

RankGroup::~RankGroup() { dismiss(std::uncaught_exceptions() > exceptions_at_start_); }

void RankGroup::start(const JobWeights& weights, Deployment& deployment, FileSystem& files) {
  for (const auto& [name, pieces] : *weights.stored) {
    for (const TensorPiece& piece : pieces) weight_files_.add_tensor(piece.values);
  }
  weight_files_.check();
  RankResources own{.threads = threads_of(setup_.recipe), .reader = weights.reader(), .files = &files};
  Recruits recruits = deployment.recruit(setup_, own);
  links_ = recruits.links;
  // Its limits are measured before other ranks compete for the cores.
  if (plan::Profile* profile = deployment.profile.get()) {
    own.watch =
        uses_xla(setup_.recipe) ? profile->watcher(xla_options(setup_)) : profile->watcher(own.threads);
    own.runs_apart = [profile] { return profile->runs_apart(); };
  }
  for (std::function<void()>& rank : recruits.threads)
    threads_.push_back(reporting_thread(links_, std::move(rank)));
  const Mesh& mesh = setup_.layout.mesh;
  std::ranges::copy_if(mesh.ranks(), std::back_inserter(followers_), [](int rank) { return rank != 0; });
  if (!followers_.empty()) tell_followers(encode_setup(setup_));

  const size_t rank_threads = threads_.size();
  const auto types = std::make_shared<const TravelTypes>(
      followers_.empty() ? TravelTypes() : travel_types(*declare_model(setup_), setup_.base));
  for (const int rank : followers_)
    threads_.push_back(
        reporting_thread(links_, [=, this] { serve_weights(*links_, rank, weights, *types); }));
  if (mesh.has_rank(0)) own_job_.emplace(setup_, 0, links_, own);
  for (; threads_.size() > rank_threads; threads_.pop_back()) threads_.back().join();
  links_->check();
  if (own_job_) weight_files_.merge(own_job_->weight_files);
  weight_files_.check();
}

void RankGroup::fail_for_changed_weights() const {
  weight_files_.check();
  throw FileChanged("a file of weights on another machine was changed while they were in use");
}

void RankGroup::tell_followers(const Message& command) const {
  for (const int rank : followers_) links_->send(rank, Channel::control, command);
}

void RankGroup::dismiss(bool has_failed) {
  try {
    if (!has_failed) tell_followers(pack(RankCommand::end));
  } catch (const RankLost&) {
    has_failed = true;
  }
  if (has_failed && links_) links_->abandon("rank 0 failed");
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace shoal
