#include "shoal/loading/frozen_model.h"

#include "shoal/base/json.h"
#include "shoal/loading/run_start.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/tables.h"

namespace shoal {
namespace {

// One may have more tokens at its end, as later releases of a family often do.
void check_same_tokens(const ModelDescription& own, const ModelDescription& other, const std::string& named) {
  if (!own.codec || !other.codec) {
    if (own.config.vocabulary == other.config.vocabulary) return;
    fail_input("{} has a vocabulary of {}, and the model one of {}; they must have the same tokenizer", named,
               other.config.vocabulary, own.config.vocabulary);
  }
  const Tokenizer& ours = own.codec->tokenizer();
  const Tokenizer& theirs = other.codec->tokenizer();
  for (TokenId id = 0; id < ours.size(); ++id) {
    if (id < theirs.size() && ours.token(id) == theirs.token(id)) continue;
    fail_input("{} has another tokenizer than the model: token {} is {} there, and {} here. They must agree.",
               named, id, id < theirs.size() ? dump_json(theirs.token(id)) : "absent",
               dump_json(ours.token(id)));
  }
}

}  // namespace

bool needs_frozen_model(const Recipe& recipe) { return recipe.objective == "distill" || recipe.beta > 0; }

std::optional<FrozenModel> open_named_frozen(Recipe& recipe, const ModelDescription& own,
                                             std::optional<DType> own_quantized, HubFiles wanted,
                                             Reporter& reporter, const std::atomic<bool>* stop) {
  const bool teaches = recipe.objective == "distill";
  std::string& name = teaches ? recipe.teacher : recipe.reference;
  if (name.empty() || !needs_frozen_model(recipe)) return std::nullopt;
  FrozenModel frozen =
      open_second_model(teaches ? "--teacher" : "--reference",
                        {.model = name, .cache_size = recipe.cache_size, .quantize = recipe.teacher_quantize},
                        own, wanted, reporter, stop);
  const auto& reference = frozen.source.reference;
  if (!reference.commit.empty() && name == reference.name) name = reference.pinned();
  if (!teaches) frozen.outline.quantized = own_quantized;
  return frozen;
}

FrozenModel open_second_model(std::string_view flag, Recipe recipe, const ModelDescription& own,
                              HubFiles wanted, Reporter& reporter, const std::atomic<bool>* stop) {
  const std::string named = fmt::format("{} {}", flag, recipe.model);
  FrozenModel frozen{std::move(recipe)};
  frozen.source = open_recipe_model(frozen.recipe, wanted, reporter, stop);
  const ModelSource& source = frozen.source;
  if (!path_exists(source.config_file)) fail_input("{} is not a model: it has no config.json", named);
  ModelDescription& description = frozen.description = describe_model({}, source, {});
  if (wanted > HubFiles::config) check_same_tokens(own, description, named);

  // Families pad their tables to different sizes.
  Json config = parse_json(description.config_json, named);
  resize_vocabulary(own.config.vocabulary, config, description.config);
  description.config_json = dump_json(config);
  frozen.outline.quantized = quantization_of(frozen.recipe, source);
  if (wanted < HubFiles::outline) return frozen;

  const Model model(description.config);
  StartingWeights start{.base = source.weights.tensors};
  NamedTensors weights = checked_weights(model, source);
  if (source.adapter) {
    start.adapter = canonical_adapter(model, *source.adapter);
    frozen.outline.adapter = outline_of(*start.adapter);
    weights.merge(adapter_tensors(*start.adapter, 0));
  }
  frozen.weights = {std::make_shared<NamedPieces>(whole_pieces(weights))};
  frozen.digest = start_digest(start);
  return frozen;
}

FrozenModel frozen_start(const Recipe& recipe, const ModelSource& source, const ModelDescription& description,
                         const StartingWeights& start) {
  FrozenModel frozen{recipe, source, description, {.shares_base = start.lora.has_value()}};
  frozen.weights.stored = std::make_shared<NamedPieces>();
  if (start.lora && !start.adapter && start.token_values.empty() && start.outline.saved.empty())
    return frozen;
  if (start.lora) frozen.outline.adapter = start.outline;
  frozen.model = std::make_shared<const Model>(description.config);
  frozen.weights = training_weights(*frozen.model, start);
  frozen.digest = start.lora ? "adapter " + start_digest({.adapter = start.adapter}) : start_digest(start);
  return frozen;
}

}  // namespace shoal
