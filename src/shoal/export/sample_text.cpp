#include "shoal/export/sample_text.h"

#include <algorithm>
#include <numeric>

#include "shoal/base/hash.h"
#include "shoal/data/dataset.h"

namespace shoal {
namespace {

constexpr int64_t kCalibrationTokens = 16384;
constexpr int64_t kHeldOutTokens = 2048;
constexpr int64_t kMostTokensRead = 1 << 20;
constexpr int64_t kSampleWindow = 512;
constexpr size_t kLongestSample = 2048;

constexpr const char* kOwnSample =
    R"(The harbour dries out twice a day, and the boats that moor there are built to sit upright on the sand.
A visitor who arrives at low water often asks where the sea has gone. It has not gone far: the channel is a mile off, and
the flood returns faster than most people can walk. That is why the tide table hangs beside the door of every shop.

Question: A ferry leaves at 9:40 and the crossing takes 1 hour and 35 minutes. When does it arrive?
Answer: 9:40 plus one hour is 10:40, and 35 minutes more makes 11:15.

def next_high_tide(times, now):
    """Return the first time after `now`, or None."""
    later = [time for time in times if time > now]
    return min(later) if later else None

La marée monte deux fois par jour. Die Flut kommt zweimal am Tag. La marea sube dos veces al día.
{"port": "Morlaix", "high_water": ["06:12", "18:37"], "height_m": 8.4})";

Example example_of(std::vector<int32_t> tokens) {
  Example example{.inputs = std::move(tokens)};
  example.targets.assign(example.inputs.size(), kNoTarget);
  example.positions.resize(example.inputs.size());
  std::iota(example.positions.begin(), example.positions.end(), 0);
  return example;
}

// In an order that does not depend on the data's own.
std::vector<Example> mixed_examples(Recipe recipe, const ExportedModel& model, Reporter& reporter) {
  const int64_t context = model.description.config.context;
  recipe.seq_len = context;
  recipe.window_len = std::min(context, kSampleWindow);
  recipe.pack = "off";
  ExampleStream stream = Dataset::for_evaluation(data_options_for(recipe, model.description.config, reporter),
                                                 data_context_for(recipe, model.description, reporter))
                             .examples();
  std::map<uint64_t, Example> by_lot;
  int64_t tokens = 0;
  for (std::optional<Example> example; tokens < kMostTokensRead && (example = stream.next());) {
    tokens += std::ssize(example->inputs);
    example->inputs.resize(std::min(example->inputs.size(), kLongestSample));
    by_lot[random_bits(0, by_lot.size())] = example_of(example->inputs);
  }
  std::vector<Example> examples;
  examples.reserve(by_lot.size());
  for (auto& [lot, example] : by_lot) examples.push_back(std::move(example));
  return examples;
}

// From the front, at least one and at most `most`.
std::vector<Example> take_tokens(std::vector<Example>& examples, int64_t tokens, size_t most) {
  size_t count = 0;
  for (; count < std::min(most, examples.size()) && tokens > 0; ++count)
    tokens -= std::ssize(examples[count].inputs);
  std::vector<Example> taken(examples.begin(), examples.begin() + static_cast<ptrdiff_t>(count));
  examples.erase(examples.begin(), examples.begin() + static_cast<ptrdiff_t>(count));
  return taken;
}

std::vector<Example> examples_of_run(const ExportedModel& model) try {
  const std::string& name = model.name();
  const RunPaths run{is_run_folder(name) ? name : name.substr(0, name.rfind('@'))};
  if (!is_run_folder(run.root)) return {};
  const Recipe recipe = load_recipe({run.recipe()});
  // Opening a pipe would wait for a writer.
  const auto is_stored = [](const std::string& path) {
    return std::filesystem::is_regular_file(path) || std::filesystem::is_directory(path);
  };
  Reporter silent;  // the run has said it all
  return std::ranges::all_of(recipe.data, is_stored) ? mixed_examples(recipe, model, silent)
                                                     : std::vector<Example>();
} catch (const InputError&) {
  return {};
}

Example own_example(const ModelDescription& description) {
  std::vector<int32_t> tokens(kSampleWindow / 2);
  for (size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<int32_t>(random_bits(0, i) % description.config.vocabulary);
  if (description.codec) tokens = description.codec->tokenizer().encode(kOwnSample, true);
  tokens.resize(std::min(std::ssize(tokens), description.config.context));
  return example_of(tokens);
}

}  // namespace

SampleText sample_text(const ExportedModel& model, Reporter& reporter) {
  SampleText text;
  const bool has_data = !model.recipe.data.empty();
  std::vector<Example> examples =
      has_data ? mixed_examples(model.recipe, model, reporter) : examples_of_run(model);
  text.held_out = take_tokens(examples, kHeldOutTokens, has_data ? (examples.size() + 7) / 9 : SIZE_MAX);
  text.origin = has_data ? "--data that calibration left out" : "the run's data";
  if (has_data) text.calibration = take_tokens(examples, kCalibrationTokens, SIZE_MAX);
  if (!text.held_out.empty()) return text;
  text.held_out = {own_example(model.description)};
  text.origin = model.description.codec ? "a built-in text" : "random ids";
  return text;
}

}  // namespace shoal
