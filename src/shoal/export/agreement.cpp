#include "shoal/export/agreement.h"

#include <algorithm>
#include <cmath>

#include "shoal/export/layerwise_run.h"
#include "shoal/formats/gguf_reader.h"
#include "shoal/models/gguf_weights.h"

namespace shoal {
namespace {

void add_token(std::span<const float> source, std::span<const float> exported, Agreement& sums) {
  const auto first = std::ranges::max_element(source);
  const auto second = std::ranges::max_element(exported);
  double total = 0;
  double other_total = 0;
  double gap = 0;
  for (size_t i = 0; i < source.size(); ++i) {
    const float own = source[i] - *first;
    const float other = exported[i] - *second;
    const float weight = std::exp(own);
    total += weight;
    other_total += std::exp(other);
    gap += weight * (own - other);
  }
  sums.kl_divergence += gap / total + std::log(other_total / total);
  sums.same_choice += first - source.begin() == second - exported.begin() ? 1 : 0;
  ++sums.tokens;
}

}  // namespace

Agreement measure_agreement(const ExportedModel& model, const Path& file, std::span<const Example> examples,
                            const std::function<void()>& check) {
  constexpr int64_t kRowsAtOnce = 64;
  ModelConfig config = model.description.config;
  config.stored_tables.reset();
  const NamedTensors written =
      weights_from_gguf(Model(config), read_gguf(file, GgufFile::Need::all).tensors(), file.string());
  const int threads = threads_of(model.recipe);
  LayerwiseRun source(
      config,
      [&](const std::string& name) {
        check();
        return model.merged(name);
      },
      examples, threads);
  LayerwiseRun exported(
      config,
      [&](const std::string& name) {
        check();
        return written.at(name);
      },
      examples, threads);
  source.run_all();
  exported.run_all();
  Agreement agreement;
  const std::vector<int64_t> sizes = source.pass_sizes();
  for (size_t pass = 0; pass < sizes.size(); ++pass) {
    for (int64_t first = 0; first < sizes[pass]; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, sizes[pass] - first);
      const std::vector<float> expected = source.logits(pass, first, count);
      const std::vector<float> found = exported.logits(pass, first, count);
      for (size_t at = 0; at < expected.size(); at += config.vocabulary)
        add_token(std::span(expected).subspan(at, config.vocabulary),
                  std::span(found).subspan(at, config.vocabulary), agreement);
    }
  }
  agreement.same_choice /= static_cast<double>(agreement.tokens);
  agreement.kl_divergence = std::max(agreement.kl_divergence, 0.0) / static_cast<double>(agreement.tokens);
  return agreement;
}

}  // namespace shoal
