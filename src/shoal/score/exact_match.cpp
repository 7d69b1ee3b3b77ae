#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json_members.h"
#include "shoal/score/call_matching.h"
#include "shoal/score/reply_metric.h"
#include "shoal/score/words.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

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

}  // namespace

std::unique_ptr<Metric> make_exact_match(const TextCleaning& cleaning) {
  return std::make_unique<ExactMatch>(cleaning);
}

}  // namespace shoal::score
