// What the metrics that judge a model's replies share.
#pragma once

#include "shoal/score/answers.h"
#include "shoal/score/metric.h"

namespace shoal::score {

// Sets prompts without a known answer aside, and counts the rest. A failed request is wrong.
class ReplyMetric : public Metric {
 public:
  void add(const Json& record) override;
  Json result(Reporter& reporter) override;

 protected:
  // Whether the reply is right.
  virtual bool judge(const Answer& reply, const Answer& target, const Json& record) = 0;
  void count(bool is_right);

 private:
  int64_t examples_ = 0;
  int64_t right_ = 0;
  int64_t unreadable_ = 0;
  int64_t empty_ = 0;
  int64_t failed_ = 0;
  int64_t without_target_ = 0;
};

}  // namespace shoal::score
