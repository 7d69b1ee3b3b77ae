#include "shoal/infer/split_runner.h"

#include <algorithm>
#include <deque>

namespace shoal {
namespace {

class SplitRunner final : public StepRunner {
 public:
  SplitRunner(std::unique_ptr<PagedRunner> prefill, std::unique_ptr<PagedRunner> decode)
      : prefill_(std::move(prefill)), decode_(std::move(decode)) {
    const Capacity first = prefill_->capacity();
    const Capacity second = decode_->capacity();
    capacity_ = {1, (first.layout.tokens < second.layout.tokens ? first : second).layout,
                 std::max(first.depth, second.depth)};
    for (const KvLayout::Group& group : capacity_.layout.groups) writers_.emplace_back(group.pages);
  }

  Capacity capacity() const override { return capacity_; }

  // In runs that keep their order, since a sequence may read pages that an earlier one of the step fills.
  void start(std::span<const SequenceStep> sequences) override {
    std::vector<PagedRunner*>& runs = flights_.emplace_back();
    while (!sequences.empty()) {
      PagedRunner& side = side_of(sequences.front());
      const auto end =
          std::ranges::find_if(sequences, [&](const SequenceStep& step) { return &side_of(step) != &side; });
      const std::span<const SequenceStep> run(sequences.begin(), end);
      for (const SequenceStep& step : run) prepare(side, step);
      side.start(run);
      runs.push_back(&side);
      sequences = sequences.subspan(run.size());
    }
  }

  std::vector<StepResult> finish() override {
    std::vector<StepResult> results;
    for (PagedRunner* side : flights_.front()) std::ranges::move(side->finish(), std::back_inserter(results));
    flights_.pop_front();
    return results;
  }

 private:
  PagedRunner& side_of(const SequenceStep& step) const {
    return step.tokens.size() > 1 ? *prefill_ : *decode_;
  }

  void prepare(PagedRunner& side, const SequenceStep& step) {
    const KvLayout& layout = capacity_.layout;
    for (size_t group = 0; group < step.pages.size(); ++group) {
      const auto table = step.pages[group].begin();
      bring(side, group,
            {table + layout.first_page(group, step.position), table + layout.pages_for(step.position)});
      mark_written(&side, group,
                   {table + step.position / layout.page_size,
                    table + layout.pages_for(step.position + std::ssize(step.tokens))});
    }
  }

  void mark_written(PagedRunner* writer, size_t group, std::span<const int32_t> pages) {
    for (const int32_t page : pages) {
      if (page >= 0) writers_[group][page] = writer;
    }
  }

  // A few pages at a time, as they pass through the leader's memory.
  void bring(PagedRunner& side, size_t group, std::vector<int32_t> pages) {
    constexpr size_t kPagesAtOnce = 8;
    PagedRunner& other = &side == prefill_.get() ? *decode_ : *prefill_;
    std::erase_if(pages, [&](int32_t page) { return writers_[group][page] != &other; });
    for (size_t first = 0; first < pages.size(); first += kPagesAtOnce) {
      PageLists some(writers_.size());
      some[group].assign(pages.begin() + first, pages.begin() + std::min(first + kPagesAtOnce, pages.size()));
      side.write(0, other.read(0, some), some);
    }
    mark_written(nullptr, group, pages);
  }

  std::unique_ptr<PagedRunner> prefill_, decode_;
  Capacity capacity_;
  // By group and page: the side that alone has it, if one does.
  std::vector<std::vector<PagedRunner*>> writers_;
  std::deque<std::vector<PagedRunner*>> flights_;
};

}  // namespace

std::unique_ptr<StepRunner> make_split_runner(std::unique_ptr<PagedRunner> prefill,
                                              std::unique_ptr<PagedRunner> decode) {
  return std::make_unique<SplitRunner>(std::move(prefill), std::move(decode));
}

}  // namespace shoal
