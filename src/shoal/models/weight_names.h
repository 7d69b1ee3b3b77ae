// The other names that a family's weights go by. shoal's own are those of its checkpoints.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace shoal {

struct WeightNames {
  // Parts of names: ours, and what stands in its place.
  using Renamings = std::vector<std::pair<std::string, std::string>>;

  Renamings in_files;    // as the family's models are published
  Renamings in_modules;  // as transformers holds them, which is what PEFT goes by
  Renamings aliases;     // that are read too, and never written
  // Files have one tensor for all of a layer's experts, so an adapter cannot name them one by one.
  bool stacks_experts = false;
  // Those tensors are [experts, in, out], gate's and up's outputs alternate, and biases are stacked too.
  bool interleaves_experts = false;
  // An adapter must name stacks too where PEFT does not convert single experts' names.
  bool adapts_stacks = false;
  // Parts of the names of tensors that are no weights, such as causal masks. They are dropped.
  std::vector<std::string> buffers;
  // Modules beside the language model, such as a vision tower. Their tensors go unchanged into a saved model.
  std::vector<std::string> carried;

  // From a name of either kind.
  std::string ours(const std::string& name) const;
  std::string file_name(const std::string& name) const;
  std::string module_name(const std::string& name) const;
  bool is_buffer(const std::string& name) const;
  bool is_carried(const std::string& name) const;
};

}  // namespace shoal
