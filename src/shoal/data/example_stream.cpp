#include "shoal/data/dataset.h"
#include "shoal/data/pipeline/row_cutter.h"

namespace shoal {

struct ExampleStream::State {
  std::shared_ptr<const Corpus> corpus;
  size_t source = 0;
  std::unique_ptr<RowCutter> cutter;  // of that source, once it is begun
  DataCounts earlier_sources;
};

ExampleStream::ExampleStream(std::shared_ptr<const Corpus> corpus) : state_(std::make_unique<State>()) {
  state_->corpus = std::move(corpus);
}

ExampleStream::~ExampleStream() = default;
ExampleStream::ExampleStream(ExampleStream&&) noexcept = default;
ExampleStream& ExampleStream::operator=(ExampleStream&&) noexcept = default;

std::optional<Example> ExampleStream::next() {
  State& state = *state_;
  try {
    for (; state.source < state.corpus->sources.size(); ++state.source) {
      const SourcePass pass = SourcePass::of(*state.corpus, state.source);
      pass.check_stop();
      if (!state.cutter) state.cutter = std::make_unique<RowCutter>(pass);
      if (std::optional<Example> example = state.cutter->next()) return example;
      if (state.cutter->counts().examples == 0) state.cutter->fail_empty();
      state.earlier_sources += state.cutter->counts();
      state.cutter.reset();
    }
  } catch (const PassStopped&) {
    state.source = state.corpus->sources.size();
  }
  return std::nullopt;
}

DataCounts ExampleStream::counts() const {
  DataCounts counts = state_->earlier_sources;
  if (state_->cutter) counts += state_->cutter->counts();
  return counts;
}

}  // namespace shoal
