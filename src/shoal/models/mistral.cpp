// Mistral is Llama with a sliding window. Mixtral also has experts in every layer.
#include "shoal/models/families.h"
#include "shoal/models/llama.h"

namespace shoal {

std::unique_ptr<Family> read_mistral(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(fields, LlamaDefaults{.context = 131072, .kv_heads = 8});
  model->read_layer_types(fields, Llama::read_window(fields, 4096), [](int64_t) { return true; });
  return model;
}

std::unique_ptr<Family> read_mixtral(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(
      fields, LlamaDefaults{.context = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  model->read_mixture(fields, 8, 2);
  model->mixture_name = "block_sparse_moe";
  model->names.in_modules = {{".block_sparse_moe.", ".mlp."}};
  model->mixture.expert.gate_name = "w1";
  model->mixture.expert.down_name = "w2";
  model->mixture.expert.up_name = "w3";
  for (Llama::LayerSettings& layer : model->layers) layer.attention.window = Llama::read_window(fields, 0);
  return model;
}

}  // namespace shoal
