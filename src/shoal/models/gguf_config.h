// From the settings of a GGUF file to the config.json that means the same.
#pragma once

#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

// What a family's reader of GGUF works from and on. The config starts with what most decoders share.
class GgufSource {
 public:
  // `fields` are the keys below the architecture's name.
  GgufSource(const JsonFields& fields, const NamedTensors& tensors);

  // Whether any tensor's name ends so.
  bool has_tensor(std::string_view ending) const;
  // Empty if it is absent, or only the file's header is at hand.
  std::vector<float> constant(const std::string& name) const;
  // From one value for all layers or a list; zeros if the key is absent.
  std::vector<int64_t> by_layer(const std::string& key) const;

  // Each of the config's keys gets the value of that setting, if the file has it.
  void copy(std::initializer_list<std::pair<const char*, const char*>> keys);
  // `layer_types` and `sliding_window`. Without a pattern, every `period`th layer has no window. Layers
  // without KV heads get the type `recurrent`.
  void read_layer_types(int64_t period, int64_t window = 0, const char* recurrent = nullptr);
  // Moves the rope to the layers without a window, and gives the others a plain one.
  void read_ropes_by_layer_type(std::optional<double> sliding_theta);
  // Proportional rotary, for the layers without a window, from the tensor that stands for it.
  void read_proportional_rope();
  // Qwen's parts of the frequencies for time, height and width.
  void read_rope_sections();
  // DeepSeek's way of routing, and shared experts.
  void read_sigmoid_routing();
  // As the text model of a checkpoint with other modules.
  void nest();

  const JsonFields& settings;
  int64_t layers;
  Json config;

 private:
  Json rope() const;

  const NamedTensors& tensors_;
};

// Throws InputError, starting with `where`, for an architecture that shoal lacks, or settings that make no
// sense. `unread` gets the keys that played no part, and are not known to change nothing.
Json config_from_gguf(const std::string& architecture, const Json& settings, const NamedTensors& tensors,
                      const std::string& where, std::vector<std::string>& unread);

}  // namespace shoal
