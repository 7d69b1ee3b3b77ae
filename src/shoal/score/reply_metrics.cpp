// The metrics that judge a model's replies: exact-match and tool-use.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/score/answers.h"
#include "shoal/score/call_matching.h"
#include "shoal/score/metric.h"
#include "shoal/score/words.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

// Sets prompts without a known answer aside, and counts the rest. A failed request is wrong.
class ReplyMetric : public Metric {
 public:
  void add(const Json& record) override {
    const auto [status, reply] = read_reply(record);
    const bool has_failed = status == Reply::Status::failed;
    failed_ += has_failed ? 1 : 0;
    if (has_failed && !record.contains("target_message")) {
      count(false);  // a line that could not be read
    } else if (const std::optional<Answer> target = read_target(record)) {
      const bool is_read = status == Reply::Status::read;
      unreadable_ += status == Reply::Status::unreadable ? 1 : 0;
      empty_ += is_read && reply.content.empty() && reply.calls.empty() ? 1 : 0;
      count(judge(reply, *target, record) && is_read);
    } else {
      ++without_target_;
    }
  }

  Json result(Reporter& reporter) override {
    const int64_t records = examples_ + without_target_;
    if (failed_ > 0)
      reporter.warn(
          fmt::format("the requests of {} of {} records failed, and count as wrong", failed_, records));
    if (without_target_ > 0)
      reporter.warn(fmt::format("the scores leave out {} of {} records, which have no target",
                                without_target_, records));
    return {{"accuracy", ratio(right_, examples_)},    {"number_of_examples", examples_},
            {"number_of_parsing_errors", unreadable_}, {"number_of_generation_errors", empty_},
            {"number_of_failed_requests", failed_},    {"number_without_target", without_target_}};
  }

 protected:
  // Whether the reply is right.
  virtual bool judge(const Answer& reply, const Answer& target, const Json& record) = 0;
  void count(bool is_right) {
    ++examples_;
    right_ += is_right ? 1 : 0;
  }

 private:
  int64_t examples_ = 0;
  int64_t right_ = 0;
  int64_t unreadable_ = 0;
  int64_t empty_ = 0;
  int64_t failed_ = 0;
  int64_t without_target_ = 0;
};

class ExactMatch final : public ReplyMetric {
 public:
  explicit ExactMatch(const TextCleaning& cleaning) : cleaning_(cleaning) {
    if (!cleaning.extract.empty())
      extract_.emplace(cleaning.extract, cleaning.ignore_case ? Regex::kIgnoreCase : 0);
  }

  std::vector<std::string> columns() const override {
    return {"prediction", "target", "response", "error", "target_message"};
  }

  void add(const Json& record) override {
    if (record.contains("prediction")) {
      add_pair(record);
    } else if (record.contains("response") || record.contains("error")) {
      ReplyMetric::add(record);
    } else {
      fail_input(
          "a record needs `prediction` and `target`, or to come from 'shoal generate'; map other names "
          "with --columns prediction=NAME,target=NAME");
    }
  }

 private:
  void add_pair(const Json& record) {
    const std::string prediction = text_member(record, "prediction");
    const Json& targets = member(record, "target");
    if (targets.empty() || targets.is_object()) fail_input("`target` must be an answer or a list of answers");
    // A lone value is its own only item.
    count(std::ranges::any_of(targets, [&](const Json& target) {
      return texts_agree(prediction, target.is_string() ? target.get<std::string>() : dump_json(target));
    }));
  }

  bool judge(const Answer& reply, const Answer& target, const Json& /*record*/) override {
    return texts_agree(reply.content, target.content) && reply.calls.size() == target.calls.size() &&
           count_matches(reply.calls, target.calls, Strictness::strict) == std::ssize(target.calls);
  }

  bool texts_agree(std::string_view prediction, std::string_view target) const {
    return cleaned(prediction) == cleaned(target);
  }

  std::string cleaned(std::string_view whole) const {
    const std::vector<std::string_view> parts =
        extract_ ? extract_->find_all(whole) : std::vector<std::string_view>();
    std::string text(parts.empty() ? whole : parts.back());
    if (cleaning_.ignore_case) text = lower_case(text);
    if (cleaning_.ignore_punctuation) text = without_punctuation(text);
    return std::string(trimmed(text));
  }

  TextCleaning cleaning_;
  std::optional<Regex> extract_;
};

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

std::unique_ptr<Metric> make_exact_match(const TextCleaning& cleaning) {
  return std::make_unique<ExactMatch>(cleaning);
}

std::unique_ptr<Metric> make_tool_use() { return std::make_unique<ToolUse>(); }

}  // namespace shoal::score
