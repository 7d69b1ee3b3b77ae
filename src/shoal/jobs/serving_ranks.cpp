#include "shoal/jobs/serving_ranks.h"

#include <bit>
#include <deque>

#include "shoal/base/stopwatch.h"
#include "shoal/fit/fitter.h"
#include "shoal/infer/split_runner.h"
#include "shoal/runtime/leader.h"

namespace shoal {
namespace {

// Tells the deployment how long steps take.
class TimedRunner final : public StepRunner {
 public:
  TimedRunner(std::unique_ptr<StepRunner> inner, Deployment& deployment)
      : inner_(std::move(inner)), deployment_(deployment) {}

  Capacity capacity() const override { return inner_->capacity(); }

  void start(std::span<const SequenceStep> sequences) override {
    uint64_t tokens = 0;
    uint64_t cached = 0;
    for (const SequenceStep& sequence : sequences) {
      tokens += sequence.tokens.size();
      cached += sequence.position;
    }
    // Steps of one kind differ by less than a factor of two in their work.
    constexpr uint64_t kNegligibleContext = 512;
    const uint64_t kind =
        std::bit_width(tokens) << 16 | std::bit_width(cached / kNegligibleContext) << 8 | flights_.size();
    flights_.emplace_back(kind, Stopwatch());
    inner_->start(sequences);
  }

  std::vector<StepResult> finish() override {
    std::vector<StepResult> results = inner_->finish();
    deployment_.note_step(flights_.front().first, 1, flights_.front().second.seconds());
    flights_.pop_front();
    return results;
  }

 private:
  std::unique_ptr<StepRunner> inner_;
  Deployment& deployment_;
  std::deque<std::pair<uint64_t, Stopwatch>> flights_;
};

}  // namespace

ServingRanks::ServingRanks(std::shared_ptr<Deployment> deployment, JobSetup setup, plan::JobShape job,
                           NamedTensors weights)
    : deployment_(std::move(deployment)),
      setup_(std::move(setup)),
      job_(std::move(job)),
      weights_(std::move(weights)),
      first_(start()) {
  // Requests have been promised this context, so all later ranks must have room for it.
  setup_.recipe.context = job_.scheduler.context = longest_context(job_.model.config, options_);
}

std::unique_ptr<StepRunner> ServingRanks::runner(const RankLost* lost) {
  if (first_) return std::move(first_);
  // What made a rank fail, and not merely vanish, would do so again, so its requests are given up first.
  if (lost != nullptr && !deployment_->has_lost() && !std::exchange(has_given_up_, true))
    throw RankLost(*lost);
  has_given_up_ = false;
  return start();
}

std::unique_ptr<StepRunner> ServingRanks::start() {
  NamedTensors all = weights_;
  for (const auto& [index, tensors] : added_) all.insert(tensors.begin(), tensors.end());
  const JobWeights weights{std::make_shared<NamedPieces>(whole_pieces(all))};
  const auto runner_for = [&](const JobSetup& setup) {
    const auto group = std::make_shared<RankGroup>(setup, weights, *deployment_);
    groups_.push_back(group);
    return runner_on(group);
  };
  return with_recovery(*deployment_, [&]() -> std::unique_ptr<StepRunner> {
    groups_.clear();
    JobSetup setup = setup_;
    const Fitted fitted = fit_job(setup, job_, *deployment_, *setup.reporter);
    options_ = scheduler_options(setup);
    spare_bytes_ = fitted.spare_bytes;
    auto decoding = runner_for(setup);
    if (!deployment_->supply().is_placed) return decoding;
    if (!fitted.prefill) return std::make_unique<TimedRunner>(std::move(decoding), *deployment_);
    return std::make_unique<TimedRunner>(make_split_runner(runner_for(*fitted.prefill), std::move(decoding)),
                                         *deployment_);
  });
}

void ServingRanks::set_adapter(size_t index, const Adapter& adapter) {
  std::vector<AdapterOutline>& outlines = setup_.adapters;
  outlines.resize(std::max(outlines.size(), index + 1));
  outlines[index] = outline_of(adapter);
  const AdapterChange change{outlines, added_[index] = adapter_tensors(adapter, index)};
  for (const std::weak_ptr<RankGroup>& each : groups_) {
    if (const std::shared_ptr<RankGroup> group = each.lock()) adapt_on(*group, change);
  }
}

}  // namespace shoal
