// The curves of a binary classifier, point for point as scikit-learn lays them out.
#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/score/metric.h"
#include "shoal/score/words.h"

namespace shoal::score {
namespace {

// The weight of the examples that score `threshold`; once accumulated, of those that score at least that.
struct Tally {
  double threshold = 0;
  double positives = 0;
  double negatives = 0;
};

// A table's cells are text.
double number_of(const Json& record, const std::string& name) {
  if (member(record, name).is_null())
    fail_input("a record needs a finite `{0}`; map another name with --columns {0}=NAME", name);
  const std::string text = lower_case(trimmed(text_member(record, name)));
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  const double number = parse_number<double>(text.substr(text.starts_with('+') ? 1 : 0)).value_or(NAN);
  if (!std::isfinite(number)) fail_input("`{}` must be a finite number, not '{:.80}'", name, text);
  return number;
}

double area_under(const std::vector<double>& x, const std::vector<double>& y) {
  double area = 0;
  for (size_t i = 1; i < x.size(); ++i) area += std::abs(x[i] - x[i - 1]) * (y[i] + y[i - 1]) / 2;
  return area;
}

void add_roc_curve(const std::vector<Tally>& tallies, Json& scores) {
  const Tally& all = tallies.back();
  std::vector<double> false_rates = {0 / all.negatives};
  std::vector<double> true_rates = {0 / all.positives};
  std::vector<double> thresholds = {INFINITY};
  for (const Tally& tally : tallies) {
    false_rates.push_back(tally.negatives / all.negatives);
    true_rates.push_back(tally.positives / all.positives);
    thresholds.push_back(tally.threshold);
  }
  scores["roc_auc"] = area_under(false_rates, true_rates);
  scores["roc_curve"] = {{"fpr", false_rates}, {"tpr", true_rates}, {"thresholds", thresholds}};
}

void add_precision_recall_curve(const std::vector<Tally>& tallies, Json& scores) {
  const double positives = tallies.back().positives;
  std::vector<double> precisions = {1};
  std::vector<double> recalls = {0};
  std::vector<double> thresholds;
  double average_precision = 0;
  for (const Tally& tally : tallies) {
    const double recall = positives > 0 ? tally.positives / positives : 1;
    precisions.push_back(tally.positives / (tally.positives + tally.negatives));
    average_precision += (recall - recalls.back()) * precisions.back();
    recalls.push_back(recall);
    thresholds.push_back(tally.threshold);
  }
  for (std::vector<double>* values : {&precisions, &recalls, &thresholds}) std::ranges::reverse(*values);
  scores["average_precision"] = average_precision;
  scores["pr_auc"] = area_under(recalls, precisions);
  scores["pr_curve"] = {{"precision", precisions}, {"recall", recalls}, {"thresholds", thresholds}};
}

class Binary final : public Metric {
 public:
  std::vector<std::string> columns() const override { return {"label", "score", "weight"}; }

  std::optional<Verdict> add(const Json& record) override {
    const double label = number_of(record, "label");
    const double score = number_of(record, "score");
    const double weight = record.contains("weight") ? number_of(record, "weight") : 1;
    if (label != 1 && label != 0 && label != -1)
      fail_input("`label` must be 1 or true, or else 0, -1 or false; not {}", label);
    if (weight < 0) fail_input("`weight` must not be negative");
    ++count_;
    positive_count_ += label == 1 ? 1 : 0;
    if (weight > 0) examples_.push_back({score, label == 1 ? weight : 0, label == 1 ? 0 : weight});
    return std::nullopt;
  }

  Json result(Reporter& reporter) override {
    if (examples_.empty()) fail_input("every `weight` is 0");
    std::ranges::stable_sort(examples_, std::ranges::greater(), &Tally::threshold);
    std::vector<Tally> tallies;
    Tally sum;
    for (const Tally& example : examples_) {
      if (!tallies.empty() && example.threshold == sum.threshold) tallies.pop_back();
      sum = {example.threshold, sum.positives + example.positives, sum.negatives + example.negatives};
      tallies.push_back(sum);
    }
    if (sum.positives == 0 || sum.negatives == 0)
      reporter.warn(fmt::format("no example is {}, so there is no ROC curve",
                                sum.positives == 0 ? "positive" : "negative"));
    Json scores;
    add_roc_curve(tallies, scores);
    add_precision_recall_curve(tallies, scores);
    scores["number_of_examples"] = count_;
    scores["number_of_positives"] = positive_count_;
    return scores;
  }

 private:
  std::vector<Tally> examples_;
  int64_t count_ = 0;
  int64_t positive_count_ = 0;
};

}  // namespace

std::unique_ptr<Metric> make_binary() { return std::make_unique<Binary>(); }

}  // namespace shoal::score
