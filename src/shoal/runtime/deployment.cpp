#include "shoal/runtime/deployment.h"

#include "shoal/runtime/follower.h"

namespace shoal {
namespace {

constexpr int kMostThreadRanks = 1024;

class ThreadDeployment final : public Deployment {
 public:
  explicit ThreadDeployment(StepExtensionMaker extend) : extend_(std::move(extend)) {}

  Recruits recruit(const JobSetup& setup, RankResources& leader) override {
    const Mesh& mesh = setup.layout.mesh;
    const int count = mesh.size();
    if (count > kMostThreadRanks)
      fail_input("--mesh {} would be {} threads; start so many ranks with a launcher", mesh.to_string(),
                 count);
    const auto share_of = [&, whole = leader](int rank) {
      RankResources share = whole;
      share.threads = static_cast<int>(std::max<int64_t>(even_share(whole.threads, count, rank).count, 1));
      share.spare_memory = [count] { return available_memory() / count; };
      share.extend = extend_;
      return share;
    };
    leader = share_of(0);
    const std::vector<std::shared_ptr<Links>> links = link_threads(count, count <= cpu::usable_cores());
    Recruits recruits{links[0]};
    for (int rank = 1; rank < count; ++rank) {
      recruits.threads.emplace_back(
          [own = links[rank], resources = share_of(rank)]() mutable { follow(own, std::move(resources)); });
    }
    return recruits;
  }

 private:
  StepExtensionMaker extend_;
};

}  // namespace

std::vector<PlacedRanks> Deployment::place(plan::JobShape& /*job*/) { return {}; }

std::shared_ptr<Deployment> thread_deployment(StepExtensionMaker extend) {
  return std::make_shared<ThreadDeployment>(std::move(extend));
}

}  // namespace shoal
