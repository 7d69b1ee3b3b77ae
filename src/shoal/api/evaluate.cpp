#include "shoal/api/evaluate.h"

#include "shoal/api/data_options.h"
#include "shoal/api/loaded_model.h"
#include "shoal/api/ranks/leader.h"
#include "shoal/data/dataset.h"
#include "shoal/models/weights.h"

namespace shoal {

Evaluation evaluate(const Recipe& recipe, Reporter& reporter, const RankSource& ranks) {
  const ModelSource source = open_recipe_model(recipe, HubFiles::weights, reporter);
  const ModelDescription description = describe_model(recipe, source, chat_options(recipe));
  Model model(description.config);
  JobSetup setup{.kind = JobKind::evaluate,
                 .recipe = recipe,
                 .config_json = description.config_json,
                 .base = {.precision = precision_of(recipe), .quantized = quantization_of(recipe, source)},
                 .layout = layout_of(recipe, model, ranks),
                 .reporter = &reporter};
  NamedTensors weights = checked_weights(model, source);
  if (source.adapter) {
    const Adapter adapter = canonical_adapter(model, *source.adapter);
    setup.adapters.push_back(outline_of(adapter));
    weights.merge(adapter_tensors(adapter, 0));
  }
  const Dataset data = Dataset::for_evaluation(data_options_for(recipe, model.config(), reporter),
                                               data_context_for(recipe, description, reporter));
  const int64_t total = data.scan().value_or(DataScan{}).counts.examples;

  Crew crew(std::move(setup), {std::make_shared<NamedPieces>(whole_pieces(weights))}, ranks);
  Evaluator evaluator = evaluator_on(crew, crew.setup().recipe.micro_batch);
  ExampleStream examples = data.examples();
  for (int64_t done = 0; std::optional<Example> example = examples.next(); ++done) {
    reporter.progress({"eval", done, total});
    evaluator.add(std::move(*example));
  }
  const EvalScores scores = evaluator.finish();
  const int64_t done = examples.counts().examples;
  reporter.progress({"eval", done, done});
  return {scores, examples.counts()};
}

}  // namespace shoal
