#include "shoal/hooks/caller_link.h"

#include "shoal/hooks/rank_losses.h"

namespace shoal {
namespace {

class CallerExtension final : public StepExtension {
 public:
  CallerExtension(CallerLink& link, ModelShard& shard)
      : link_(link), shard_(shard), losses_(link.losses, shard, *link.handover) {
    link_.parameters.join(shard_);
  }
  ~CallerExtension() override { link_.parameters.leave(shard_); }
  CallerExtension(const CallerExtension&) = delete;
  CallerExtension& operator=(const CallerExtension&) = delete;

  bool sees_rows() const override { return !link_.losses.empty(); }
  void before_forward(Pass& pass) override { losses_.before_forward(pass); }

  // A rank whose loss fails goes on with the others to the update, where they give the step up together.
  void after_forward(Pass& pass, double share) override {
    try {
      if (!has_failed_) losses_.after_forward(pass, share);
    } catch (...) {
      has_failed_ = true;
      link_.stop = true;
      const std::scoped_lock lock(link_.failure_mutex);
      if (!link_.loss_failure) link_.loss_failure = std::current_exception();
    }
  }

  bool before_update() override {
    const bool halts = link_.wants_gradients;
    if (!halts && link_.losses.empty()) return true;
    if (count_ranks_that(has_failed_) > 0) return false;
    if (!halts) return true;
    if (shard_.everyone().index() == 0) link_.handover->halt(Handover::Phase::at_gradients);
    count_ranks_that(true);
    return true;
  }

  void add_metrics(StepRecord& record) override {
    if (link_.losses.empty()) return;
    const std::vector<double> values = shard_.everyone().sum(losses_.take_values());
    for (size_t i = 0; i < values.size(); ++i) record.losses[link_.losses[i].name] = values[i];
  }

 private:
  // Returns once every rank has asked.
  double count_ranks_that(bool holds) const {
    return shard_.everyone().sum(std::vector{holds ? 1.0 : 0.0}).front();
  }

  CallerLink& link_;
  ModelShard& shard_;
  RankLosses losses_;
  bool has_failed_ = false;
};

void hand_over(Handover& handover, std::function<void()> work) {
  try {
    handover.call(std::move(work));
  } catch (...) {
    std::throw_with_nested(ProviderFailed());
  }
}

class HandedOverRewards final : public RewardFunction {
 public:
  HandedOverRewards(RewardFunction& provider, std::shared_ptr<Handover> handover)
      : provider_(provider), handover_(std::move(handover)) {}

  std::vector<double> rewards(const std::vector<std::string>& answers) override {
    std::vector<double> values;
    hand_over(*handover_, [&] { values = provider_.rewards(answers); });
    return values;
  }

 private:
  RewardFunction& provider_;
  std::shared_ptr<Handover> handover_;
};

class HandedOverRows final : public RowProvider {
 public:
  HandedOverRows(RowProvider& provider, std::shared_ptr<Handover> handover)
      : provider_(provider), extent_(provider.extent()), handover_(std::move(handover)) {}

  Extent extent() const override { return extent_; }
  void start(int64_t epoch, const std::string& state) override {
    hand_over(*handover_, [&] { provider_.start(epoch, state); });
  }
  RowChunk read() override {
    RowChunk chunk;
    hand_over(*handover_, [&] { chunk = provider_.read(); });
    return chunk;
  }

 private:
  RowProvider& provider_;
  Extent extent_;
  std::shared_ptr<Handover> handover_;
};

}  // namespace

std::unique_ptr<StepExtension> extension_for(CallerLink& link, ModelShard& shard) {
  return std::make_unique<CallerExtension>(link, shard);
}

std::shared_ptr<RowProvider> on_callers_thread(RowProvider& provider, std::shared_ptr<Handover> handover) {
  return std::make_shared<HandedOverRows>(provider, std::move(handover));
}

std::shared_ptr<RewardFunction> on_callers_thread(RewardFunction& provider,
                                                  std::shared_ptr<Handover> handover) {
  return std::make_shared<HandedOverRewards>(provider, std::move(handover));
}

}  // namespace shoal
