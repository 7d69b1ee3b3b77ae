#include <algorithm>
#include <array>

#include "shoal/base/json_members.h"
#include "shoal/score/call_matching.h"
#include "shoal/score/reply_metric.h"

namespace shoal::score {
namespace {

constexpr auto kCallAccuracies = std::to_array<std::pair<const char*, Strictness>>({
    {"func_name_accuracy", Strictness::name},
    {"strict_accuracy", Strictness::strict},
    {"lenient_accuracy", Strictness::lenient},
    {"bow_accuracy", Strictness::bag_of_words},
});

class ToolUse final : public ReplyMetric {
 public:
  std::vector<std::string> columns() const override {
    return {"response", "error", "target_message", "target_message_match_rules"};
  }

  Json result(Reporter& reporter) override {
    const Json shared = ReplyMetric::result(reporter);
    Json scores = {{"accuracy", nullptr}};  // keeps it first
    for (size_t i = 0; i < matches_.size(); ++i)
      scores[kCallAccuracies[i].first] = ratio(matches_[i], target_calls_);
    scores["func_intent_precision"] = ratio(both_calling_, calling_replies_);
    scores["func_intent_recall"] = ratio(both_calling_, calling_targets_);
    scores.update(shared);
    scores["number_of_expected_tool_calls"] = target_calls_;
    scores["number_of_unparsed_arguments"] = unparsed_;
    return scores;
  }

 private:
  bool judge(const Answer& reply, const Answer& target, const Json& record) override {
    target_calls_ += std::ssize(target.calls);
    unparsed_ +=
        std::ranges::count_if(reply.calls, [](const Call& call) { return call.arguments.is_null(); });
    for (size_t i = 0; i < matches_.size(); ++i)
      matches_[i] += count_matches(reply.calls, target.calls, kCallAccuracies[i].second);
    calling_replies_ += reply.calls.empty() ? 0 : 1;
    if (target.calls.empty()) return reply.calls.empty() && reply.content == target.content;
    ++calling_targets_;
    both_calling_ += reply.calls.empty() ? 0 : 1;
    return calls_pair_off(reply.calls, target.calls, member(record, "target_message_match_rules"));
  }

  // Of calls.
  int64_t target_calls_ = 0;
  int64_t unparsed_ = 0;
  std::array<int64_t, kCallAccuracies.size()> matches_{};
  // Of records.
  int64_t calling_replies_ = 0;
  int64_t calling_targets_ = 0;
  int64_t both_calling_ = 0;
};

}  // namespace

std::unique_ptr<Metric> make_tool_use() { return std::make_unique<ToolUse>(); }

}  // namespace shoal::score
