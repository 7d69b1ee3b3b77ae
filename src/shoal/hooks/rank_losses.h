// A caller's auxiliary losses on one rank: computed on the host, or called inside XLA's compiled step.
#pragma once

#include "shoal/hooks/handover.h"
#include "shoal/hooks/taps.h"

namespace shoal {

class XlaBackend;

class RankLosses {
 public:
  // Throws InputError, naming it, for a loss that cannot run on this mesh or device.
  RankLosses(const std::vector<AuxiliaryLoss>& losses, const ModelShard& shard, Handover& handover);

  // As StepExtension's. Throws what a loss throws.
  void before_forward(Pass& pass) const;
  void after_forward(Pass& pass, double share);

  // This rank's part of each loss's value, since the last call.
  std::vector<double> take_values();

 private:
  struct Entry {
    const AuxiliaryLoss* loss = nullptr;
    std::vector<Tap> taps;
    double value = 0;
    std::vector<std::pair<Tensor, double>> values_on_device;  // each with its share
    std::map<int64_t, std::string> modules;                   // by the rows of a batch
  };
  // What a pass's losses are shown, by kind and layer, so that they all see the same buffers.
  using Shown = std::map<std::pair<Tap::Kind, int64_t>, HostTensor>;

  void compute(Entry& entry, Pass& pass, double share, Shown& shown);
  void call_compiled(Entry& entry, Pass& pass, double share);

  Backend& backend_;
  XlaBackend* xla_;
  Handover& handover_;
  bool counts_;  // the ranks along `model` have the same tokens, and the first speaks for them
  std::vector<Entry> entries_;
};

}  // namespace shoal
