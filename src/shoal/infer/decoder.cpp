#include "shoal/infer/decoder.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal {
namespace {

KvCache make_cache(Backend& backend, const ModelConfig& config, DType dtype, int64_t tokens) {
  const KvLayout layout{.layers = std::ssize(config.layers),
                        .kv_heads = config.kv_heads,
                        .head_dim = config.head_dim,
                        .dtype = dtype};
  return {backend, layout, (tokens + layout.page_size - 1) / layout.page_size};
}

TokenBatch upload_steps(Backend& backend, std::span<const SequenceStep> sequences, int64_t padded_tokens) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> segments;
  std::vector<int32_t> adapters;
  int32_t segment = 0;
  for (const SequenceStep& sequence : sequences) {
    tokens.insert(tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
    for (int32_t i = 0; i < std::ssize(sequence.tokens); ++i) positions.push_back(sequence.position + i);
    segments.resize(tokens.size(), ++segment);
    adapters.resize(tokens.size(), sequence.adapter);
  }
  const auto upload = [&, size = std::max(std::ssize(tokens), padded_tokens)](std::vector<int32_t>& values) {
    values.resize(size);
    return backend.upload_ints(values);
  };
  TokenBatch batch{.tokens = upload(tokens),
                   .positions = upload(positions),
                   .segments = upload(segments),
                   .adapters = upload(adapters)};
  batch.examples = batch.segments;
  return batch;
}

Tensor upload_page_table(Backend& backend, std::span<const SequenceStep> sequences,
                         const StepPadding& padding) {
  const int64_t rows = std::max(std::ssize(sequences), padding.sequences);
  int64_t columns = padding.pages;
  for (const SequenceStep& sequence : sequences) columns = std::max(columns, std::ssize(sequence.pages));
  std::vector<int32_t> table(rows * columns, -1);
  for (int64_t row = 0; row < std::ssize(sequences); ++row) {
    std::copy(sequences[row].pages.begin(), sequences[row].pages.end(), table.begin() + row * columns);
  }
  return backend.upload_ints(table, {rows, columns});
}

// Rows of the logits past the draws are padding, and are drawn greedily.
op::Sample make_sample(Backend& backend, const Tensor& logits, const std::vector<const Draw*>& draws,
                       int64_t most_adjustments) {
  const int64_t rows = logits.rows();
  for (const Draw* draw : draws) most_adjustments = std::max(most_adjustments, std::ssize(draw->adjustments));
  std::vector<float> settings(rows * op::kSampleSettings);
  std::vector<int32_t> tokens(rows * most_adjustments, -1);
  std::vector<float> adjustments(2 * tokens.size());
  for (size_t row = 0; row < draws.size(); ++row) {
    const Draw& draw = *draws[row];
    float* setting = &settings[row * op::kSampleSettings];
    setting[op::kTemperature] = draw.sampling.temperature;
    setting[op::kTopK] = static_cast<float>(draw.sampling.top_k);
    setting[op::kTopP] = draw.sampling.top_p;
    setting[op::kMinP] = draw.sampling.min_p;
    setting[op::kUniform] = draw.uniform;
    size_t at = row * most_adjustments;
    for (const LogitAdjustment& adjustment : draw.adjustments) {
      tokens[at] = adjustment.token;
      adjustments[2 * at] = adjustment.penalty;
      adjustments[2 * at++ + 1] = adjustment.bias;
    }
  }
  return {.logits = logits,
          .settings = backend.upload_floats(settings, {rows, op::kSampleSettings}),
          .adjusted_tokens = backend.upload_ints(tokens, {rows, most_adjustments}),
          .adjustments = backend.upload_floats(adjustments, {rows, most_adjustments, 2}),
          .tokens = backend.empty(DType::i32, {rows}),
          .log_probs = backend.empty(DType::f32, {rows})};
}

}  // namespace

Decoder::Decoder(Backend& backend, const Model& model, DType precision, int64_t cache_tokens)
    : backend_(backend),
      model_(model),
      precision_(precision),
      cache_(make_cache(backend, model.config(), precision, cache_tokens)) {}

std::vector<ChosenToken> Decoder::step(std::span<const SequenceStep> sequences, const StepPadding& padding) {
  Tape tape(backend_, Tape::Mode::forward_only);
  Pass pass{.tape = tape,
            .batch = upload_steps(backend_, sequences, padding.tokens),
            .precision = precision_,
            .cache = &cache_,
            .page_table = upload_page_table(backend_, sequences, padding)};
  const Var stream = model_.forward(pass);

  std::vector<const Draw*> draws;
  std::vector<int32_t> last_rows;
  int32_t end = 0;
  for (const SequenceStep& sequence : sequences) {
    end += static_cast<int32_t>(sequence.tokens.size());
    if (!sequence.draw) continue;
    draws.push_back(&*sequence.draw);
    last_rows.push_back(end - 1);
  }
  last_rows.resize(std::max(std::ssize(last_rows), padding.sequences), -1);
  if (last_rows.empty()) return {};
  const op::Sample sample = make_sample(
      backend_, model_.logits(pass, stream, backend_.upload_ints(last_rows)), draws, padding.adjustments);
  backend_.run(sample);

  const std::vector<int32_t> tokens = backend_.download_ints(sample.tokens);
  const std::vector<float> log_probs = backend_.download_floats(sample.log_probs);
  std::vector<ChosenToken> chosen;
  for (size_t row = 0; row < draws.size(); ++row) {
    if (tokens[row] < 0)
      fail("the model's logits are not finite: its weights are damaged, or its training diverged");
    chosen.push_back({tokens[row], log_probs[row]});
  }
  return chosen;
}

}  // namespace shoal
