#include "shoal/runtime/job_profile.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/plan/profile.h"
#include "shoal/runtime/devices.h"

namespace shoal {

JobProfile::JobProfile(const Recipe& recipe, Steps steps, RankSource ranks)
    : steps_(steps), ranks_(std::move(ranks)) {
  if (!recipe.profile) return;
  if (uses_xla(recipe))
    fail_input("--profile times operations one by one, and --device {} runs a step whole", recipe.device);
  if (recipe.cluster) fail_input("--profile times this machine's cores; leave out --cluster");
  const std::string_view last = steps == Steps::training  ? op::AdamW::kName
                                : steps == Steps::scoring ? op::HeadLoss::kName
                                                          : op::Sample::kName;
  ranks_.profile = std::make_shared<plan::Profile>(last, !recipe.exact_gradients);
}

Json JobProfile::to_json() const {
  if (!ranks_.profile) return {};
  const plan::Profile& profile = *ranks_.profile;
  Json steps = Json::object();
  const std::optional<plan::StepCost> first = profile.first_step();
  const std::optional<plan::StepCost> median = profile.median_step();
  if (first && (steps_ == Steps::decoding || !median))
    steps[steps_ == Steps::decoding ? "prompt" : "first"] = first->to_json();
  if (median) steps["median"] = median->to_json();
  const cpu::Limits& limits = profile.limits();
  return {{"threads", profile.threads()},
          {"f32_gflops", limits.f32 / 1e9},
          {"bf16_gflops", limits.bf16 / 1e9},
          {"int8_gops", limits.int8 / 1e9},
          {"memory_gb_per_second", limits.bytes_read / 1e9},
          {"steps", std::move(steps)}};
}

}  // namespace shoal
