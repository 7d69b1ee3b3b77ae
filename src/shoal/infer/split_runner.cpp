#include "shoal/infer/split_runner.h"

#include <algorithm>
#include <array>
#include <deque>

namespace shoal {
namespace {

class SplitRunner final : public StepRunner {
 public:
  SplitRunner(std::unique_ptr<StepRunner> prefill, std::unique_ptr<StepRunner> decode, int64_t page_size)
      : sides_{{{std::move(prefill)}, {std::move(decode)}}}, page_size_(page_size) {
    for (Side& side : sides_) side.is_stale.resize(capacity().pages);
  }

  Capacity capacity() const override {
    const Capacity prefill = sides_[0].runner->capacity();
    const Capacity decode = sides_[1].runner->capacity();
    return {1, std::min(prefill.pages, decode.pages), std::max(prefill.depth, decode.depth)};
  }

  // In runs that keep their order, since a sequence may read pages that an earlier one of the step fills.
  void start(std::span<const SequenceStep> sequences) override {
    std::vector<Side*>& runs = flights_.emplace_back();
    while (!sequences.empty()) {
      Side& side = side_of(sequences.front());
      const auto end =
          std::ranges::find_if(sequences, [&](const SequenceStep& step) { return &side_of(step) != &side; });
      const std::span<const SequenceStep> run(sequences.begin(), end);
      for (const SequenceStep& step : run) {
        bring(side, {step.pages.begin(), step.pages.begin() + pages_for(step.position)});
        for (int64_t page = step.position / page_size_;
             page < pages_for(step.position + std::ssize(step.tokens)); ++page)
          mark_written(side, step.pages[page]);
      }
      side.runner->start(run);
      runs.push_back(&side);
      sequences = sequences.subspan(run.size());
    }
  }

  std::vector<StepResult> finish() override {
    std::vector<StepResult> results;
    for (Side* side : flights_.front())
      std::ranges::move(side->runner->finish(), std::back_inserter(results));
    flights_.pop_front();
    return results;
  }

  KvPages read(int32_t pool, const std::vector<int32_t>& pages) override {
    bring(sides_[1], pages);
    return sides_[1].runner->read(pool, pages);
  }

  void write(int32_t pool, const KvPages& copies, const std::vector<int32_t>& pages) override {
    sides_[1].runner->write(pool, copies, pages);
    for (const int32_t page : pages) {
      if (page >= 0) mark_written(sides_[1], page);
    }
  }

 private:
  struct Side {
    std::unique_ptr<StepRunner> runner;
    std::vector<bool> is_stale;  // for each page: the other side has written it since
  };

  Side& side_of(const SequenceStep& step) { return sides_[step.tokens.size() > 1 ? 0 : 1]; }
  Side& other_than(const Side& side) { return sides_[&side == sides_.data() ? 1 : 0]; }
  int64_t pages_for(int64_t tokens) const { return (tokens + page_size_ - 1) / page_size_; }

  void mark_written(Side& side, int32_t page) {
    side.is_stale[page] = false;
    other_than(side).is_stale[page] = true;
  }

  // A few pages at a time, as they pass through the leader's memory.
  void bring(Side& side, std::vector<int32_t> pages) {
    constexpr size_t kPagesAtOnce = 8;
    std::erase_if(pages, [&](int32_t page) { return !side.is_stale[page]; });
    for (size_t first = 0; first < pages.size(); first += kPagesAtOnce) {
      const std::vector<int32_t> some(pages.begin() + first,
                                      pages.begin() + std::min(first + kPagesAtOnce, pages.size()));
      side.runner->write(0, other_than(side).runner->read(0, some), some);
    }
    for (const int32_t page : pages) side.is_stale[page] = false;
  }

  std::array<Side, 2> sides_;
  int64_t page_size_;
  std::deque<std::vector<Side*>> flights_;
};

}  // namespace

std::unique_ptr<StepRunner> make_split_runner(std::unique_ptr<StepRunner> prefill,
                                              std::unique_ptr<StepRunner> decode, int64_t page_size) {
  return std::make_unique<SplitRunner>(std::move(prefill), std::move(decode), page_size);
}

}  // namespace shoal
