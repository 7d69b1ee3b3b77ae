#include "shoal/runtime/job_profile.h"

#include "shoal/base/json.h"
#include "shoal/plan/profile.h"

namespace shoal {

JobProfile::JobProfile(const Recipe& recipe, JobKind kind, std::shared_ptr<Deployment> deployment)
    : kind_(kind), deployment_(std::move(deployment)) {
  if (!recipe.profile) return;
  const std::string_view last = kind == JobKind::train      ? op::AdamW::kName
                                : kind == JobKind::evaluate ? op::HeadLoss::kName
                                                            : op::Sample::kName;
  if (!deployment_) deployment_ = thread_deployment();
  deployment_->profile = std::make_shared<plan::Profile>(
      last,
      Expected{.rounds_gradients = !recipe.exact_gradients, .narrows_products = narrows_products(recipe)});
}

Json JobProfile::to_json() const {
  if (!deployment_ || !deployment_->profile) return {};
  const plan::Profile& profile = *deployment_->profile;
  Json steps = Json::object();
  const std::optional<plan::StepCost> first = profile.first_step();
  const std::optional<plan::StepCost> median = profile.median_step();
  if (first && (kind_ == JobKind::serve || !median))
    steps[kind_ == JobKind::serve ? "prompt" : "first"] = first->to_json();
  if (median) steps["median"] = median->to_json();
  const cpu::Limits& limits = profile.limits();
  const std::optional<double> whole = profile.whole_step_seconds();
  return {{"device", profile.device()},       {"whole_step_seconds", whole ? Json(*whole) : Json()},
          {"threads", profile.threads()},     {"f32_gflops", limits.f32 / 1e9},
          {"bf16_gflops", limits.bf16 / 1e9}, {"int16_gops", limits.int16 / 1e9},
          {"int8_gops", limits.int8 / 1e9},   {"memory_gb_per_second", limits.bytes_read / 1e9},
          {"steps", std::move(steps)}};
}

}  // namespace shoal
