#include <gtest/gtest.h>

#include "infer/tiny_model.h"
#include "shoal/backends/shape/shape_backend.h"

namespace shoal::test {
namespace {

TEST(Decoder, StepsAtEqualPaddingRecordIdenticalOperations) {
  for (const auto& [family, settings] :
       {std::pair{"llama", ""}, {"mixtral", R"("num_local_experts": 4)"}, {"qwen2", kMixedWindows}}) {
    const TinyModel tiny(family, settings, 2, std::make_unique<ShapeBackend>());
    auto& backend = dynamic_cast<ShapeBackend&>(*tiny.backend);
    Decoder decoder(backend, tiny.model, DType::f32, cache_layout(tiny.model.config(), {.page_size = 4}));
    const StepPadding padding{
        .tokens = 4, .sequences = 4, .pages = 3, .adjustments = 2, .masks = true, .alternatives = 3};
    const auto record = [&](const std::vector<SequenceStep>& steps, const StepPadding& sizes) {
      backend.take_record();
      decoder.step(steps, sizes);
      return backend.take_record();
    };
    const std::vector<int32_t> tokens = {7, 99, 3};
    const PageLists first_pages = {{5}, {5}};
    const PageLists long_pages = {{5, 0, 2}, {-1, 0, 2}};
    const PageLists last_pages = {{1}, {3}};
    const Draw greedy;
    const Draw warm{0.7F, 5, 0.9F, 0.1F, 0.3F, {{3, 1.2F, -1}}, std::vector<uint32_t>(9, 5)};
    const std::vector<SequenceStep> one = {{std::span(tokens).first(1), 2, first_pages, 0, &greedy}};
    const std::vector<SequenceStep> two = {
        {std::span(tokens).subspan(1, 1), 10, long_pages, 1, &warm, true, {}, 2},
        {std::span(tokens).last(1), 1, last_pages, kNoAdapter, &greedy}};
    const std::vector<std::string> first = record(one, padding);
    EXPECT_GT(first.size(), 20);
    EXPECT_EQ(first, record(two, padding));
    EXPECT_NE(record(one, {}), record(two, {}));
  }
}

TEST(Decoder, ALongPromptIsScoredWithoutAllItsLogitsAtOnce) {
  const TinyModel tiny("llama", R"("vocab_size": 50000, "max_position_embeddings": 512)", 0,
                       std::make_unique<ShapeBackend>());
  const auto& backend = dynamic_cast<ShapeBackend&>(*tiny.backend);
  Scheduler scheduler = tiny.scheduler();
  const size_t before = backend.live_bytes();
  const Outcome outcome =
      run_one(scheduler, {.prompt = random_tokens(1, 512), .max_tokens = 0, .prompt_log_probs = true});
  EXPECT_EQ(outcome.prompt_scores.size(), 511);
  EXPECT_LT(backend.peak_bytes() - before, size_t{511} * 50000 * sizeof(float) / 4);
}

}  // namespace
}  // namespace shoal::test
