// The metrics that judge a model's replies: exact-match, number and tool-use.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/score/answers.h"
#include "shoal/score/call_matching.h"
#include "shoal/score/metric.h"
#include "shoal/score/numbers.h"
#include "shoal/score/words.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

// Sets prompts without a known answer aside, and counts the rest. A failed request is wrong.
class ReplyMetric : public Metric {
 public:
  std::optional<Verdict> add(const Json& record) override {
    const auto [status, reply] = read_reply(record);
    const bool has_failed = status == Reply::Status::failed;
    failed_ += has_failed ? 1 : 0;
    if (has_failed && !record.contains("target_message")) return count({});  // a line that could not be read
    const std::optional<Answer> target = read_target(record);
    if (!target || !can_judge(target->content)) return leave_out();
    const bool is_read = status == Reply::Status::read;
    unreadable_ += status == Reply::Status::unreadable ? 1 : 0;
    empty_ += is_read && reply.content.empty() && reply.calls.empty() ? 1 : 0;
    return count({judge(reply, *target, record) && is_read, compared(reply).shown(),
                  compared(*target).shown(), reply.shown()});
  }

  Json result(Reporter& reporter) override {
    const int64_t records = examples_ + without_target_;
    if (failed_ > 0)
      reporter.warn(
          fmt::format("the requests of {} of {} records failed, and count as wrong", failed_, records));
    if (without_target_ > 0)
      reporter.warn(fmt::format("the scores leave out {} of {} records, which have no target to compare with",
                                without_target_, records));
    return {{"accuracy", ratio(right_, examples_)},    {"number_of_examples", examples_},
            {"number_of_parsing_errors", unreadable_}, {"number_of_generation_errors", empty_},
            {"number_of_failed_requests", failed_},    {"number_without_target", without_target_}};
  }

 protected:
  // Whether the reply is right.
  virtual bool judge(const Answer& reply, const Answer& target, const Json& record) = 0;
  virtual Answer compared(Answer answer) const { return answer; }
  virtual bool can_judge(std::string_view /*target*/) const { return true; }

  std::nullopt_t leave_out() {
    ++without_target_;
    return std::nullopt;
  }

  Verdict count(Verdict verdict) {
    ++examples_;
    right_ += verdict.is_right ? 1 : 0;
    return verdict;
  }

 private:
  int64_t examples_ = 0;
  int64_t right_ = 0;
  int64_t unreadable_ = 0;
  int64_t empty_ = 0;
  int64_t failed_ = 0;
  int64_t without_target_ = 0;
};

// Compares what `clean` leaves of the two texts.
class TextMatch final : public ReplyMetric {
 public:
  using Clean = std::function<std::string(std::string_view)>;

  TextMatch(Clean clean, bool may_be_empty) : clean_(std::move(clean)), may_be_empty_(may_be_empty) {}

  std::vector<std::string> columns() const override {
    return {"prediction", "target", "response", "error", "target_message", "prompt"};
  }

  std::optional<Verdict> add(const Json& record) override {
    if (record.contains("prediction")) return add_pair(record);
    if (record.contains("response") || record.contains("error")) return ReplyMetric::add(record);
    fail_input(
        "a record needs `prediction` and `target`, or to come from 'shoal generate'; map other names "
        "with --columns prediction=NAME,target=NAME");
  }

 private:
  std::optional<Verdict> add_pair(const Json& record) {
    const std::string written = text_member(record, "prediction");
    const std::string answer = clean_(written);
    const Json& targets = member(record, "target");
    if (targets.empty() || targets.is_object()) fail_input("`target` must be an answer or a list of answers");
    std::vector<std::string> usable;
    // A lone value is its own only item.
    for (const Json& item : targets) {
      const std::string target = item.is_string() ? item.get<std::string>() : dump_json(item);
      if (can_judge(target)) usable.push_back(clean_(target));
    }
    if (usable.empty()) return leave_out();
    const bool is_right = std::ranges::count(usable, answer) > 0;
    return count({is_right, answer, is_right ? answer : usable.front(), written});
  }

  bool judge(const Answer& reply, const Answer& target, const Json& /*record*/) override {
    return clean_(reply.content) == clean_(target.content) && reply.calls.size() == target.calls.size() &&
           count_matches(reply.calls, target.calls, Strictness::strict) == std::ssize(target.calls);
  }

  Answer compared(Answer answer) const override { return {clean_(answer.content), std::move(answer.calls)}; }

  bool can_judge(std::string_view target) const override { return may_be_empty_ || !clean_(target).empty(); }

  Clean clean_;
  bool may_be_empty_;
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
    return {"response", "error", "target_message", "target_message_match_rules", "prompt"};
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
  std::optional<Regex> extract;
  if (!cleaning.extract.empty())
    extract.emplace(cleaning.extract, cleaning.ignore_case ? Regex::kIgnoreCase : 0);
  const auto clean = [cleaning, extract](std::string_view whole) {
    const std::vector<std::string_view> parts =
        extract ? extract->find_all(whole) : std::vector<std::string_view>();
    std::string text(parts.empty() ? whole : parts.back());
    if (cleaning.ignore_case) text = lower_case(text);
    if (cleaning.ignore_punctuation) text = without_punctuation(text);
    return std::string(trimmed(text));
  };
  return std::make_unique<TextMatch>(clean, true);
}

std::unique_ptr<Metric> make_number() { return std::make_unique<TextMatch>(last_number, false); }

std::unique_ptr<Metric> make_reply_metric(std::string_view name) {
  if (name == "exact-match") return make_exact_match({});
  if (name == "number") return make_number();
  return name == "tool-use" ? make_tool_use() : nullptr;
}

std::unique_ptr<Metric> make_tool_use() { return std::make_unique<ToolUse>(); }

}  // namespace shoal::score
