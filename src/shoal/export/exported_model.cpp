#include "shoal/export/exported_model.h"

#include <algorithm>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/error.h"
#include "shoal/loading/data_options.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/weights.h"
#include "shoal/nn/lora.h"
#include "shoal/nn/quantization.h"

namespace shoal {

ExportedModel::ExportedModel(Recipe asked, Reporter& reporter)
    : recipe(std::move(asked)),
      source(open_recipe_model(recipe, HubFiles::weights, reporter)),
      description(describe_model(recipe, source, chat_options(recipe))),
      model(description.config),
      weights(checked_weights(model, source)),
      quantized(quantization_of(recipe, source)),
      backend(quantized ? make_cpu_backend(threads_of(recipe)) : nullptr) {
  if (source.adapter) adapter = canonical_adapter(model, *source.adapter);
  if (quantized && !adapter)
    fail_input("--quantize names the base under an adapter, and {} has none; --gguf-type quantises an export",
               name());
}

HostTensor ExportedModel::unmerged(const std::string& name) const {
  const HostTensor& stored = weights.at(name);
  HostTensor weight = computed(stored);
  weight.owner = {weight.owner.get(), [stored, kept = weight.owner](const void*) { release_pages(stored); }};
  if (!quantized) return weight;
  return as_quantized(*backend, *std::ranges::find(model.parameters().base, name, &Parameter::name), weight,
                      quantized);
}

HostTensor ExportedModel::merged(const std::string& name) const {
  HostTensor weight = unmerged(name);
  if (!adapter) return weight;
  return merged_weight(model.parameters(), *adapter, name, weight);
}

}  // namespace shoal
