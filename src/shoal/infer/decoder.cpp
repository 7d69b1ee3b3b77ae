#include "shoal/infer/decoder.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

// Of a prompt being scored, only this many rows of logits exist at a time.
constexpr int64_t kScoredRows = 64;

TokenBatch upload_steps(Backend& backend, std::span<const SequenceStep> sequences, int64_t padded_tokens) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> segments;
  std::vector<int32_t> adapters;
  std::vector<TokenPlace> places;
  std::vector<bool> is_read;
  int32_t segment = 0;
  for (const SequenceStep& sequence : sequences) {
    tokens.insert(tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
    for (int32_t i = 0; i < std::ssize(sequence.tokens); ++i) {
      positions.push_back(sequence.position + i);
      places.push_back({positions.back(), sequence.length});
      is_read.push_back(i < std::ssize(sequence.targets) ||
                        (i + 1 == std::ssize(sequence.tokens) && sequence.draw != nullptr));
    }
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
  batch.filled = {{0, std::ssize(places)}};
  batch.places = std::move(places);
  batch.places.resize(tokens.size());
  if (padded_tokens == 0) batch.read = upload_read_rows(backend, is_read);
  return batch;
}

Tensor upload_page_table(Backend& backend, std::span<const SequenceStep> sequences, size_t group,
                         const StepPadding& padding) {
  const int64_t rows = std::max(std::ssize(sequences), padding.sequences);
  int64_t columns = padding.pages;
  for (const SequenceStep& sequence : sequences)
    columns = std::max(columns, std::ssize(sequence.pages[group]));
  std::vector<int32_t> table(rows * columns, -1);
  for (int64_t row = 0; row < std::ssize(sequences); ++row)
    std::ranges::copy(sequences[row].pages[group], table.begin() + row * columns);
  return backend.upload_ints(table, {rows, columns});
}

// Each sequence goes on from the page of the token before, and leaves its state in every page that it has.
op::CarriedState upload_state_rows(Backend& backend, std::span<const SequenceStep> sequences, size_t group,
                                   int64_t page_size, int64_t tokens) {
  std::vector<int32_t> loads(tokens, -1);
  std::vector<int32_t> stores(tokens, -1);
  int64_t row = 0;
  for (const SequenceStep& sequence : sequences) {
    const std::vector<int32_t>& table = sequence.pages[group];
    const int64_t end = sequence.position + std::ssize(sequence.tokens);
    if (sequence.position > 0) loads[row] = table[(sequence.position - 1) / page_size];
    if (sequence.state_before >= 0) loads[row] = sequence.state_before;
    for (int64_t position = sequence.position; position < end; ++position, ++row) {
      if (position + 1 == end || (position + 1) % page_size == 0) stores[row] = table[position / page_size];
    }
  }
  return {.loads = backend.upload_ints(loads), .stores = backend.upload_ints(stores)};
}

void upload_adjustments(Backend& backend, const std::vector<const Draw*>& draws, int64_t most,
                        op::Sample& sample) {
  for (const Draw* draw : draws) most = std::max(most, std::ssize(draw->adjustments));
  if (most == 0) return;
  const int64_t rows = sample.logits.rows();
  std::vector<int32_t> tokens(rows * most, -1);
  std::vector<float> adjustments(2 * tokens.size());
  for (size_t row = 0; row < draws.size(); ++row) {
    size_t at = row * most;
    for (const LogitAdjustment& adjustment : draws[row]->adjustments) {
      tokens[at] = adjustment.token;
      adjustments[2 * at] = adjustment.penalty;
      adjustments[2 * at++ + 1] = adjustment.bias;
    }
  }
  sample.adjusted_tokens = backend.upload_ints(tokens, {rows, most});
  sample.adjustments = backend.upload_floats(adjustments, {rows, most, 2});
}

void upload_masks(Backend& backend, const std::vector<const Draw*>& draws, bool always, op::Sample& sample) {
  const auto is_free = [](const Draw* draw) { return draw->allowed.empty(); };
  if (!always && std::ranges::all_of(draws, is_free)) return;
  const int64_t words = mask_words(sample.logits.columns());
  std::vector<int32_t> masks(sample.logits.rows() * words, -1);
  for (int64_t row = 0; row < std::ssize(draws); ++row) {
    std::copy(draws[row]->allowed.begin(), draws[row]->allowed.end(), masks.begin() + row * words);
  }
  sample.allowed = backend.upload_ints(masks, {sample.logits.rows(), words});
}

// Rows of the logits past the draws are padding, and are drawn greedily.
op::Sample make_sample(Backend& backend, const Tensor& logits, const std::vector<const Draw*>& draws,
                       const StepPadding& padding) {
  const int64_t rows = logits.rows();
  std::vector<float> settings(rows * op::kSampleSettings);
  for (size_t row = 0; row < draws.size(); ++row) {
    float* setting = &settings[row * op::kSampleSettings];
    setting[op::kTemperature] = draws[row]->temperature;
    setting[op::kTopK] = static_cast<float>(draws[row]->top_k);
    setting[op::kTopP] = draws[row]->top_p;
    setting[op::kMinP] = draws[row]->min_p;
    setting[op::kUniform] = draws[row]->uniform;
  }
  op::Sample sample{.logits = logits,
                    .settings = backend.upload_floats(settings, {rows, op::kSampleSettings}),
                    .tokens = backend.empty(DType::i32, {rows})};
  upload_adjustments(backend, draws, padding.adjustments, sample);
  upload_masks(backend, draws, padding.masks, sample);
  return sample;
}

// With `alternatives`, even 0, the tokens come with log-probabilities.
std::vector<ScoredToken> run_sample(Backend& backend, op::Sample sample,
                                    std::optional<int64_t> alternatives) {
  const int64_t rows = sample.logits.rows();
  const int64_t top = alternatives.value_or(0);
  if (alternatives) sample.log_probs = backend.empty(DType::f32, {rows});
  if (top > 0) {
    sample.top_tokens = backend.empty(DType::i32, {rows, top});
    sample.top_log_probs = backend.empty(DType::f32, {rows, top});
  }
  backend.run(sample);

  std::vector<ScoredToken> scored;
  for (const int32_t token : backend.download_ints(sample.tokens)) scored.push_back({token});
  if (!alternatives) return scored;
  const std::vector<float> log_probs = backend.download_floats(sample.log_probs);
  for (int64_t row = 0; row < rows; ++row) scored[row].log_prob = log_probs[row];
  if (top == 0) return scored;
  const std::vector<int32_t> top_tokens = backend.download_ints(sample.top_tokens);
  const std::vector<float> top_log_probs = backend.download_floats(sample.top_log_probs);
  for (int64_t i = 0; i < rows * top; ++i) {
    if (top_tokens[i] >= 0) scored[i / top].alternatives.push_back({top_tokens[i], top_log_probs[i]});
  }
  return scored;
}

// Drops what was computed only because another sequence in the batch wanted it.
ScoredToken as_asked(ScoredToken scored, const SequenceStep& sequence) {
  if (!sequence.log_prob) return {scored.token};
  if (std::ssize(scored.alternatives) > sequence.alternatives)
    scored.alternatives.resize(sequence.alternatives);
  return scored;
}

}  // namespace

Decoder::Decoder(Backend& backend, const Model& model, DType precision, KvLayout layout)
    : backend_(backend), model_(model), precision_(precision), cache_(backend, std::move(layout)) {}

StepPadding Decoder::bucket_for(std::span<const SequenceStep> sequences,
                                const Backend::Compilation& compilation) {
  const auto grown = [](int64_t size, int64_t needed) {
    while (size < needed) size *= 4;
    return size;
  };
  // A lone stream has a batch of one, until a second has been seen.
  has_batched_ = has_batched_ || std::ranges::count(sequences, false, &SequenceStep::is_guess) > 1;
  const int64_t lone_rows = sequences.size() > 1 ? kCompiledGuessingRows : 1;
  StepPadding padding{
      .sequences = grown(has_batched_ ? compilation.decode_batch : lone_rows, std::ssize(sequences)),
      .pages = cache_.layout().pages_for(std::min(cache_.layout().tokens, model_.config().context))};
  int64_t tokens = 0;
  for (const SequenceStep& sequence : sequences) {
    tokens += std::ssize(sequence.tokens);
    if (sequence.draw == nullptr || sequence.draw->adjustments.empty()) continue;
    padding.adjustments = std::max(padding.adjustments, grown(256, std::ssize(sequence.draw->adjustments)));
  }
  const int64_t multiple = compilation.shards * compilation.multiple;
  padding.tokens =
      piece_of(tokens <= padding.sequences ? padding.sequences : grown(32, tokens), multiple, 0).count *
      multiple;
  return padding;
}

std::optional<Var> Decoder::forward(Pass& pass, std::span<const SequenceStep> /*sequences*/) {
  return model_.forward(pass);
}

Tensor Decoder::logits(Pass& pass, const Var& stream, const Tensor& rows) {
  return model_.logits(pass, stream, rows);
}

std::vector<StepResult> Decoder::step(std::span<const SequenceStep> sequences, const StepPadding& asked) {
  const std::optional<Backend::Compilation> compilation = backend_.compilation();
  const StepPadding padding = compilation ? bucket_for(sequences, *compilation) : asked;
  Tape tape(backend_, Tape::Mode::forward_only);
  Pass pass{.tape = tape,
            .batch = upload_steps(backend_, sequences, padding.tokens),
            .precision = precision_,
            .cache = &cache_};
  const KvLayout& layout = cache_.layout();
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    if (layout.groups[group].is_recurrent) {
      pass.carried =
          upload_state_rows(backend_, sequences, group, layout.page_size, pass.batch.tokens.size());
    } else {
      pass.page_tables.push_back(upload_page_table(backend_, sequences, group, padding));
    }
  }
  const std::optional<Var> last_stream = forward(pass, sequences);
  if (!last_stream) return {};
  const Var& stream = *last_stream;

  std::vector<StepResult> results(sequences.size());
  std::vector<const Draw*> draws;
  std::vector<int32_t> last_rows;
  std::optional<int64_t> alternatives = padding.alternatives;
  int32_t end = 0;
  for (size_t i = 0; i < sequences.size(); ++i) {
    const SequenceStep& sequence = sequences[i];
    results[i].scores = score(pass, stream, end, sequence);
    end += static_cast<int32_t>(sequence.tokens.size());
    if (sequence.draw == nullptr) continue;
    draws.push_back(sequence.draw);
    last_rows.push_back(end - 1);
    if (sequence.log_prob) alternatives = std::max(alternatives.value_or(0), sequence.alternatives);
  }
  last_rows.resize(std::max(std::ssize(last_rows), padding.sequences), -1);
  if (last_rows.empty()) return results;

  const Tensor last_logits = logits(pass, stream, backend_.upload_ints(last_rows));
  backend_.submit();  // so that each way of sampling does not need the whole model compiled again
  std::vector<ScoredToken> chosen =
      run_sample(backend_, make_sample(backend_, last_logits, draws, padding), alternatives);
  for (size_t i = 0, row = 0; i < sequences.size(); ++i) {
    if (sequences[i].draw != nullptr) results[i].chosen = as_asked(std::move(chosen[row++]), sequences[i]);
  }
  return results;
}

std::vector<ScoredToken> Decoder::score(Pass& pass, const Var& stream, int32_t first_row,
                                        const SequenceStep& sequence) {
  std::vector<ScoredToken> scores;
  for (int64_t done = 0; done < std::ssize(sequence.targets); done += kScoredRows) {
    const auto targets =
        sequence.targets.subspan(done, std::min(kScoredRows, std::ssize(sequence.targets) - done));
    std::vector<int32_t> rows(backend_.compilation() ? kScoredRows : targets.size(), -1);
    std::iota(rows.begin(), rows.begin() + std::ssize(targets), first_row + done);
    std::vector<int32_t> forced(targets.begin(), targets.end());
    forced.resize(rows.size());
    op::Sample sample = make_sample(backend_, logits(pass, stream, backend_.upload_ints(rows)), {}, {});
    sample.forced = backend_.upload_ints(forced);
    for (ScoredToken& scored : run_sample(backend_, std::move(sample), sequence.alternatives)) {
      scores.push_back(std::move(scored));
    }
    scores.resize(done + targets.size());
  }
  return scores;
}

}  // namespace shoal
