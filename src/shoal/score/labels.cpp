#include "shoal/score/labels.h"

#include <algorithm>

#include "shoal/base/json.h"

namespace shoal::score {
namespace {

constexpr size_t kLongestLabel = 80;
constexpr size_t kMostLabels = 200;

}  // namespace

void LabelTally::add(const Verdict& verdict) {
  is_free_text_ = is_free_text_ || verdict.target.size() > kLongestLabel || counts_.size() > kMostLabels;
  if (is_free_text_) return;
  ++examples_;
  const auto label = [](const std::string& text) {
    return text.empty() ? "(empty)" : text.substr(0, kLongestLabel + 1);
  };
  ++counts_[label(verdict.target)][label(verdict.answer)];
}

Json LabelTally::result() const {
  const int64_t labels = std::ssize(counts_);
  if (is_free_text_ || labels < 2 || labels >= examples_ || labels > std::max<int64_t>(10, examples_ / 3))
    return Json::object();

  std::string other = "(other)";
  while (counts_.contains(other)) other += "'";
  Json confusion = Json::object();
  std::map<std::string, int64_t> predicted;
  for (const auto& [target, answers] : counts_) {
    Json& row = confusion[target];
    for (const auto& [label, others] : counts_) row[label] = 0;
    row[other] = 0;
    for (const auto& [answer, count] : answers) {
      Json& cell = row[counts_.contains(answer) ? answer : other];
      cell = cell.get<int64_t>() + count;
      predicted[answer] += count;
    }
  }

  Json classes = Json::object();
  double summed_f1 = 0;
  for (const auto& [label, answers] : counts_) {
    const auto right = confusion[label][label].get<double>();
    int64_t support = 0;
    for (const auto& [answer, count] : answers) support += count;
    const double f1 = 2 * right / static_cast<double>(support + predicted[label]);
    classes[label] = {
        {"precision", predicted[label] > 0 ? Json(right / static_cast<double>(predicted[label])) : Json()},
        {"recall", right / static_cast<double>(support)},
        {"f1", f1},
        {"support", support}};
    summed_f1 += f1;
  }
  return {
      {"macro_f1", summed_f1 / static_cast<double>(labels)}, {"classes", classes}, {"confusion", confusion}};
}

}  // namespace shoal::score
