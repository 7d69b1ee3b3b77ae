// The trained parameters of all of a run's ranks, for its caller to look at while no rank computes.
#pragma once

#include <mutex>

#include "shoal/parallel/model_shard.h"

namespace shoal {

class HeldParameters {
 public:
  enum class Part : uint8_t { value, gradient };

  // For the ranks' threads. On cpu, a rank's values outlast its leaving.
  void join(const ModelShard& shard);
  void leave(const ModelShard& shard);

  // The rest are as TrainingRun's.
  int ranks() const { return static_cast<int>(ranks_.size()); }
  std::vector<std::string> names(std::optional<int> rank) const;
  HostTensor get(Part part, const std::string& name, std::optional<int> rank) const;
  void set(Part part, const std::string& name, const HostTensor& values) const;

 private:
  struct Held {
    Shape whole_shape;
    Region region;
    bool is_owner = false;
    const Parameter* parameter = nullptr;  // until the rank leaves
    std::optional<HostTensor> last_value;  // afterwards
  };
  struct OfRank {
    Backend* backend = nullptr;
    std::map<std::string, Held> held;

    HostTensor view(Part part, const Held& one) const;
  };

  const OfRank& of_rank(int rank) const;
  void check_name(const std::string& name, std::optional<int> rank) const;

  std::mutex mutex_;
  std::map<int, OfRank> ranks_;
};

}  // namespace shoal
