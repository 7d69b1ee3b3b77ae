#include <fmt/format.h>
#include <rapidcheck.h>

#include <algorithm>

#include "data/pipeline/tiny_data.h"

namespace shoal::test {
namespace {

int pick(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

// Documents in which no token occurs twice, spread over a few files.
struct RandomCorpus {
  RandomCorpus() {
    int32_t next_id = 2;
    for (int file = pick(1, 3); file > 0; --file) {
      std::vector<Ids> rows(pick(1, 4));
      for (Ids& row : rows) {
        for (int size = pick(2, 9); size > 0; --size) row.push_back(next_id++);
      }
      dir.write(fmt::format("part{}.jsonl", 9 - file), ids_rows(rows));
      documents.insert(documents.end(), rows.begin(), rows.end());
    }
    options = options_for(dir.path(), pick(2, 7), pick(0, 1) == 0 ? Packing::off : Packing::masked);
    options.seed = pick(0, 1000);
    if (pick(0, 1) == 0) options.shuffle_buffer = pick(1, 12);
  }

  // What evaluation must score: the packed stream, or each document after its first token.
  Ids targets() const {
    Ids ids;
    for (const Ids& document : documents) {
      ids.insert(ids.end(), document.begin() + (options.pack == Packing::off ? 1 : 0), document.end());
      if (options.pack != Packing::off) ids.push_back(1);
    }
    return ids;
  }

  TempDir dir;
  std::vector<Ids> documents;
  DataOptions options;
};

Ids sorted_ids(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

TEST(PipelineProperty, PackingLosesAndRepeatsNothing) {
  EXPECT_TRUE(rc::check([] {
    RandomCorpus corpus;
    corpus.options.pack = Packing::masked;
    const std::vector<Example> rows = all_examples(Dataset::for_training(corpus.options, ids_context()));
    RC_ASSERT(scored_tokens(rows) == corpus.targets());
    int32_t previous = 1;
    for (const Example& row : rows) {
      RC_ASSERT(std::ssize(row.inputs) == corpus.options.seq_len || &row == &rows.back());
      for (size_t i = 0; i < row.inputs.size(); ++i) {
        RC_ASSERT(row.inputs[i] == previous);
        RC_ASSERT(row.positions[i] == (i == 0 || previous == 1 ? 0 : row.positions[i - 1] + 1));
        previous = row.targets[i];
      }
    }
  }));
}

TEST(PipelineProperty, WindowsScoreEachTokenOnce) {
  EXPECT_TRUE(rc::check([] {
    RandomCorpus corpus;
    corpus.options.stride = pick(1, static_cast<int>(corpus.options.seq_len));
    const std::vector<Example> windows = all_examples(Dataset::for_evaluation(corpus.options, ids_context()));
    RC_ASSERT(scored_tokens(windows) == corpus.targets());
    for (const Example& window : windows) RC_ASSERT(std::ssize(window.inputs) <= corpus.options.seq_len);
  }));
}

TEST(PipelineProperty, EveryEpochIsAPermutation) {
  EXPECT_TRUE(rc::check([] {
    const RandomCorpus corpus;
    const Dataset data = Dataset::for_training(corpus.options, ids_context());
    const Ids expected = sorted_ids(scored_tokens(all_examples(data)));
    const int batch_size = pick(1, 5);
    const DataScan scan = data.scan().value();
    TrainingStream stream = data.batches(batch_size);
    for (int epoch = 0; epoch < 3; ++epoch) {
      std::vector<Example> examples;
      for (int step = 0; step < scan.steps_per_epoch(batch_size); ++step) {
        const DataBatch batch = stream.next().value();
        examples.insert(examples.end(), batch.examples.begin(), batch.examples.end());
      }
      RC_ASSERT(std::ssize(examples) == scan.counts.examples);
      RC_ASSERT(sorted_ids(scored_tokens(examples)) == expected);
    }
  }));
}

TEST(PipelineProperty, ResumesFromEveryPosition) {
  EXPECT_TRUE(rc::check([] {
    RandomCorpus corpus;
    const RandomCorpus other;
    corpus.options.shuffle = pick(0, 4) > 0;
    if (pick(0, 2) == 0) corpus.options.sources.push_back({other.dir.path().string(), pick(1, 9) / 4.0});
    const Dataset data = Dataset::for_training(corpus.options, ids_context());
    const int batch_size = pick(1, 5);
    constexpr size_t kSteps = 6;
    constexpr size_t kCompared = 2;
    const std::vector<DataBatch> whole = take_batches(data, batch_size, kSteps + kCompared);
    for (size_t step = 0; step < kSteps; ++step) {
      const std::vector<DataBatch> later = take_batches(data, batch_size, kCompared, whole[step].position);
      for (size_t i = 0; i < kCompared; ++i) {
        RC_ASSERT(later.at(i).position == whole[step + 1 + i].position);
        RC_ASSERT(std::ranges::equal(later[i].examples, whole[step + 1 + i].examples));
      }
    }
  }));
}

}  // namespace
}  // namespace shoal::test
