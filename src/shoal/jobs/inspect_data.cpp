#include "shoal/jobs/inspect_data.h"

#include "shoal/loading/added_tokens.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/model_description.h"
#include "shoal/loading/recipe_data.h"

namespace shoal {

Tokenizer load_tokenizer(const Recipe& recipe, Reporter& reporter) {
  const ModelSource source = open_recipe_model(recipe, HubFiles::tokenizer, reporter);
  if (source.text_folder.empty()) fail_input("a config has no tokenizer; name one with --tokenizer");
  return Tokenizer::load(source.text_folder);
}

DataInspection inspect_data(Recipe recipe, int64_t rows, Reporter& reporter) {
  fetch_hub_data(recipe, reporter);
  settle_objective(recipe);
  const ModelSource source = open_recipe_model(recipe, HubFiles::tokenizer, reporter);
  ModelDescription description;
  if (std::filesystem::exists(source.config_file) || !recipe.config.empty()) {
    description = describe_model_to_train(recipe, source, chat_options(recipe));
  } else {
    description.codec = codec_to_train(recipe, source, chat_options(recipe));
    description.config.vocabulary = description.codec->tokenizer().size();
  }
  const Dataset data = Dataset::for_training(data_options(recipe, description.config.context),
                                             data_context_for(recipe, description, reporter));
  DataInspection inspection{data.preview(rows).value_or(DataPreview{})};
  if (description.codec) inspection.tokenizer = description.codec->tokenizer();
  return inspection;
}

}  // namespace shoal
