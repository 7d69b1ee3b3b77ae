// What an answer that a model has just written is worth.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "shoal/base/json.h"
#include "shoal/score/metric.h"
#include "shoal/score/reward_program.h"

namespace shoal::score {

struct Attempt {
  std::shared_ptr<const Json> question;  // the record of data/rows/questions.h
  std::vector<int32_t> tokens;           // with the one that it stopped at, if it did
  std::string text;                      // all of it, with any reasoning and calls as written
  Json message;                          // the same as an assistant's message
};

// Nothing if the question has no target that the metric can use.
std::optional<Verdict> judge(Metric& metric, const Attempt& attempt);

class Rewards {
 public:
  using Functions = std::map<std::string, std::shared_ptr<RewardFunction>>;

  // Each spec is a value of --reward. Starts any programs. Throws InputError for one that cannot be used.
  Rewards(const std::vector<std::string>& specs, const Functions& functions, double timeout,
          const std::atomic<bool>& stop);

  // The sum for each. Throws Error, naming the reward, if one fails or is not finite; or RewardsStopped.
  std::vector<double> of(std::span<const Attempt> attempts) const;

 private:
  using Reward = std::function<std::vector<double>(std::span<const Attempt>)>;

  std::vector<std::pair<std::string, Reward>> rewards_;
};

}  // namespace shoal::score
