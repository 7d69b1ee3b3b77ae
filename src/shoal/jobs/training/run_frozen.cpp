#include "shoal/jobs/training/run_frozen.h"

#include "shoal/loading/data_options.h"

namespace shoal {
namespace {

// Just as the run's first command did.
FrozenModel reopened_start(const TokenLearning& now, const std::atomic<bool>& stop) try {
  Reporter silent;  // the run said all of it when it began
  const Recipe& recipe = now.recipe;
  const bool needs_weights = !recipe.from_scratch && recipe.init_from.empty();
  const ModelSource source =
      open_recipe_model(recipe, needs_weights ? files_to_run(recipe) : HubFiles::tokenizer, silent, &stop);
  const ModelDescription description = describe_model_to_train(recipe, source, chat_options(recipe));
  const Model model(description.config);
  StartingWeights start = starting_weights(recipe, model, source, false, silent, &stop);
  start_tokens({recipe, source, description, model, now.data}, start, silent);
  return frozen_start(recipe, source, description, start);
} catch (const InputError& error) {
  fail_input("cannot resume {}: its reference is the model that it began with. {}", now.recipe.out.string(),
             error.what());
}

}  // namespace

std::optional<FrozenModel> open_run_frozen(Recipe& recipe, const TokenLearning& now,
                                           const StartingWeights& start, const RunInputs* resumed,
                                           Reporter& reporter, const std::atomic<bool>& stop) {
  if (!needs_frozen_model(recipe)) return std::nullopt;
  if (std::optional<FrozenModel> named =
          open_named_frozen(recipe, now.description, start.lora ? start.quantized : std::nullopt,
                            files_to_run(recipe), reporter, &stop))
    return named;
  if (resumed == nullptr) return frozen_start(recipe, now.source, now.description, start);
  if (start.lora && resumed->frozen.empty())
    return frozen_start(recipe, now.source, now.description, {.lora = start.lora});
  return reopened_start(now, stop);
}

}  // namespace shoal
