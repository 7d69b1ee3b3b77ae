#include "shoal/data/pipeline/corpus.h"

#include <algorithm>

#include "shoal/base/hash.h"
#include "shoal/data/readers/hub_data.h"

namespace shoal {

size_t CorpusSource::file_count() const { return shards ? shards->names.size() : files.size(); }

Corpus::Corpus(const DataOptions& given_options, const DataContext& given_context, DataUse given_use)
    : options(given_options),
      context(given_context),
      use(given_use),
      encoder(given_options, given_context, given_use == DataUse::evaluation),
      rows(given_options, {.has_template = encoder.has_template(), .codec = given_context.codec}),
      reporter(std::make_shared<OnceReporter>(given_context.reporter)) {
  context.threads = std::max(context.threads, 1);
}

bool Corpus::is_stream() const { return std::ranges::any_of(sources, &CorpusSource::is_stream); }

bool Corpus::has_shards() const {
  return std::ranges::any_of(sources, [](const CorpusSource& source) { return source.shards != nullptr; });
}

bool SourcePass::shuffles_whole() const {
  return corpus->use == DataUse::training && options().shuffle && !options().shuffle_buffer &&
         !source().is_stream;
}

int64_t SourcePass::row_limit() const {
  return options().finds_seq_len && source().is_stream ? options().window() : options().seq_len;
}

uint64_t SourcePass::seed(Seed purpose) const {
  // Keeps these numbers apart from those that weights and dropout draw from the same seed.
  constexpr uint64_t kDataDomain = 0x64617461;
  const uint64_t key = random_bits(random_bits(options().seed, kDataDomain), static_cast<uint64_t>(purpose));
  return random_bits(key, index);
}

void SourcePass::check_stop() const {
  if (stop != nullptr && stop->load()) throw PassStopped();
}

}  // namespace shoal
