#include "shoal/runtime/rank_group.h"

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/comm/commands.h"
#include "shoal/loading/model_description.h"
#include "shoal/plan/profile.h"
#include "shoal/runtime/follower.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

constexpr int kMostThreadRanks = 1024;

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

RankGroup::RankGroup(JobSetup setup, const JobWeights& weights, const RankSource& source, FileSystem& files)
    : setup_(std::move(setup)) {
  try {
    start(weights, source, files);
  } catch (...) {
    dismiss(true);
    throw;
  }
}

RankGroup::~RankGroup() { dismiss(std::uncaught_exceptions() > exceptions_at_start_); }

void RankGroup::start(const JobWeights& weights, const RankSource& source, FileSystem& files) {
  for (const auto& [name, pieces] : *weights.stored) {
    for (const TensorPiece& piece : pieces) weight_files_.add(piece.values.owner);
  }
  weight_files_.check();
  if (source.recruit) links_ = source.recruit(setup_);
  const Mesh& mesh = setup_.layout.mesh;
  const int threads = threads_of(setup_.recipe);
  const int sharing = links_ ? 1 : mesh.size();
  const auto means_of = [&](int rank) {
    return RankResources{
        .threads = static_cast<int>(std::max<int64_t>(even_share(threads, sharing, rank).count, 1)),
        .reader = weights.reader(),
        .files = &files,
        .spare_memory = [sharing] { return available_memory() / sharing; },
        .extend = source.extend};
  };
  RankResources own_means = means_of(0);
  if (source.threads > 0) own_means.threads = source.threads;
  // Its limits are measured before other ranks compete for the cores.
  if (source.profile) own_means.watch = source.profile->watcher(own_means.threads);
  if (!links_) {
    if (sharing > kMostThreadRanks)
      fail_input("--mesh {} would be {} threads; start so many ranks with a launcher", mesh.to_string(),
                 sharing);
    const std::vector<std::shared_ptr<Links>> all = link_threads(sharing, sharing <= cpu::usable_cores());
    links_ = all[0];
    for (int rank = 1; rank < sharing; ++rank) {
      threads_.push_back(
          reporting_thread(all[rank], [links = all[rank], resources = means_of(rank)]() mutable {
            follow(links, std::move(resources));
          }));
    }
  }
  std::ranges::copy_if(mesh.ranks(), std::back_inserter(followers_), [](int rank) { return rank != 0; });
  if (!followers_.empty()) tell_followers(encode_setup(setup_));

  const size_t rank_threads = threads_.size();
  for (const int rank : followers_)
    threads_.push_back(reporting_thread(links_, [=, this] { serve_weights(*links_, rank, weights); }));
  if (mesh.has_rank(0)) own_job_.emplace(setup_, 0, links_, own_means);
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
