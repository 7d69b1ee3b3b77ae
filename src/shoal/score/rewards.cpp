#include "shoal/score/rewards.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/strings.h"
#include "shoal/base/text_file.h"
#include "shoal/base/wording.h"
#include "shoal/score/answers.h"
#include "shoal/score/json_schema.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

// The row's columns, and what is known of the answer. A column keeps its name from all but the first three.
std::string reward_line(const Attempt& attempt) {
  const Json& question = *attempt.question;
  Json line = {
      {"prompt", question["prompt"]}, {"completion", attempt.text}, {"completion_ids", attempt.tokens}};
  for (const auto& [name, value] : member(question, "columns").items()) line.emplace(name, Json(value));
  if (const std::optional<Answer> target = read_target(question)) line.emplace("target", target->shown());
  if (attempt.message.contains("tool_calls")) line.emplace("tool_calls", Json(attempt.message["tool_calls"]));
  return dump_json(line);
}

// A few rows that it cannot judge do no harm, since their answers tie.
std::function<bool(const Attempt&)> metric_reward(const std::string& spec, std::shared_ptr<Metric> metric) {
  const auto patience = std::make_shared<int64_t>(64);
  return [spec, metric = std::move(metric), patience](const Attempt& attempt) {
    const std::optional<Verdict> verdict = judge(*metric, attempt);
    if (verdict) *patience = INT64_MAX;
    if (--*patience == 0)
      fail_input("--reward {}: none of the first rows has a target that it can judge", spec);
    return verdict && verdict->is_right;
  };
}

std::function<bool(const Attempt&)> built_in_reward(const std::string& spec) {
  if (std::shared_ptr<Metric> metric = make_reply_metric(spec)) return metric_reward(spec, std::move(metric));
  const std::string argument = spec.substr(spec.find(':') + 1);
  if (spec.starts_with("regex:") && !argument.empty())
    return [regex = Regex(argument)](const Attempt& attempt) { return regex.matches(attempt.text); };
  if (spec.starts_with("json-schema:") && !argument.empty()) {
    return [keeps = schema_check(parse_json(read_text_file(argument), argument), argument)](
               const Attempt& attempt) {
      const std::string content = text_member(attempt.message, "content");
      const Json value = json_or_null(content);
      return (!value.is_null() || without_blanks(content) == "null") && keeps(value);
    };
  }
  const std::vector<std::string> forms = {"exact-match",   "number",           "tool-use",
                                          "regex:PATTERN", "json-schema:FILE", "command:PROGRAM"};
  fail_input("--reward must be one of {}, not '{:.200}'{}", comma_list(forms), spec,
             did_you_mean(spec, forms));
}

std::shared_ptr<RewardFunction> users_reward(const std::string& spec, const Rewards::Functions& functions,
                                             double timeout, const std::atomic<bool>& stop) {
  const std::string argument = spec.substr(spec.find(':') + 1);
  if (spec.starts_with("command:")) return start_reward_program(argument, timeout, stop);
  if (!spec.starts_with("function:")) return nullptr;
  const auto function = functions.find(argument);
  if (function == functions.end())
    fail_input("the reward {} is a function of a Python or C++ program, which must give it", spec);
  return function->second;
}

}  // namespace

std::optional<Verdict> judge(Metric& metric, const Attempt& attempt) {
  Json record = {{"target_message", member(*attempt.question, "target_message")},
                 {"target_message_match_rules", member(*attempt.question, "target_message_match_rules")}};
  record["response"]["choices"][0]["message"] = attempt.message;
  return metric.add(record);
}

Rewards::Rewards(const std::vector<std::string>& specs, const Functions& functions, double timeout,
                 const std::atomic<bool>& stop) {
  for (const std::string& spec : specs) {
    if (const std::shared_ptr<RewardFunction> function = users_reward(spec, functions, timeout, stop)) {
      rewards_.emplace_back(spec, [function](std::span<const Attempt> attempts) {
        std::vector<std::string> lines(attempts.size());
        std::ranges::transform(attempts, lines.begin(), reward_line);
        return function->rewards(lines);
      });
      continue;
    }
    rewards_.emplace_back(spec, [is_right = built_in_reward(spec)](std::span<const Attempt> attempts) {
      std::vector<double> values(attempts.size());
      std::ranges::transform(attempts, values.begin(), is_right);
      return values;
    });
  }
  // A resume may list them in another order, and a sum depends on its order.
  std::ranges::stable_sort(rewards_, {}, [](const auto& reward) { return reward.first; });
}

std::vector<double> Rewards::of(std::span<const Attempt> attempts) const {
  std::vector<double> sums(attempts.size());
  for (const auto& [spec, reward] : rewards_) {
    const std::vector<double> values = reward(attempts);
    if (values.size() != sums.size())
      fail("the reward {} gave {} numbers for {} answers", spec, values.size(), sums.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += values[i];
      if (!std::isfinite(sums[i]))
        fail("the reward {} gave {} for the answer {}", spec, values[i],
             dump_json(abridged(attempts[i].text, 200)));
    }
  }
  return sums;
}

}  // namespace shoal::score
