#include "shoal/api/evaluate.h"

#include "shoal/api/loaded_model.h"
#include "shoal/data/dataset.h"

namespace shoal {

Evaluation evaluate(const Recipe& recipe, Reporter& reporter) {
  LoadedModel loaded(recipe, reporter);
  const Dataset data = Dataset::for_evaluation(data_options_for(recipe, loaded.model.config(), reporter),
                                               data_context_for(recipe, loaded.description, reporter));
  const int64_t total = data.scan().value_or(DataScan{}).counts.examples;
  Evaluator evaluator(*loaded.backend, loaded.model, loaded.precision, recipe.micro_batch);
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
