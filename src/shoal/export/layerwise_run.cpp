#include "shoal/export/layerwise_run.h"

#include <algorithm>
#include <numeric>

#include "shoal/backends/cpu/cpu_backend.h"

namespace shoal {

LayerwiseRun::LayerwiseRun(const ModelConfig& config, ExportReader read, std::span<const Example> examples,
                           int threads, InputWatcher watch)
    : model_(config),
      read_(std::move(read)),
      watch_(std::move(watch)),
      backend_(make_cpu_backend(threads, {.watch = [this](Backend&, const op::Operation& operation,
                                                          const OperationTimes&) { note(operation); }})),
      tape_(*backend_, Tape::Mode::forward_only),
      rules_(sharding_rules(model_, Layout().mesh, {})) {
  for (size_t count = 0; !examples.empty(); examples = examples.subspan(count)) {
    for (count = 1; count < examples.size() && count_tokens(examples.first(count + 1)) <= kFastPassTokens;)
      ++count;
    passes_.push_back({.tape = tape_, .batch = upload_examples(*backend_, examples.first(count))});
  }
  streams_.resize(passes_.size());
}

int64_t LayerwiseRun::stage_of(const std::string& weight) const {
  if (weight == model_.head().name) return std::ssize(model_.blocks());
  return std::ranges::find(rules_, weight, [](const ParameterRule& rule) { return rule.parameter->name; })
      ->block;
}

void LayerwiseRun::load(int64_t stage) {
  names_.clear();
  for (const ParameterRule& rule : rules_) rule.parameter->held = rule.parameter->var = {};
  for (const ParameterRule& rule : rules_) {
    Parameter& parameter = *rule.parameter;
    if (rule.block != stage && (stage < std::ssize(model_.blocks()) || &parameter != &model_.head()))
      continue;
    load_parameter(*backend_, parameter, read_(parameter.name), {});
    if (parameter.role != Parameter::Role::exact) names_[parameter.var.value.buffer()] = parameter.name;
  }
}

void LayerwiseRun::note(const op::Operation& operation) {
  const auto* linear = std::get_if<op::Linear>(&operation);
  if (linear == nullptr || !watch_ || !names_.contains(linear->groups[0].weight.buffer())) return;
  auto input =
      std::ranges::find(inputs_, linear->x.buffer(), [](const auto& entry) { return entry.first.buffer(); });
  if (input == inputs_.end()) input = inputs_.insert(input, {linear->x, {}});
  for (const op::LinearWeights& group : linear->groups)
    input->second.push_back(names_.at(group.weight.buffer()));
}

void LayerwiseRun::report_inputs() {
  for (const auto& [x, weights] : std::exchange(inputs_, {})) watch_(*backend_, weights, x);
}

void LayerwiseRun::run_through(int64_t stage) {
  for (; next_ <= stage; ++next_) {
    load(next_);
    for (size_t i = 0; i < passes_.size(); ++i) {
      if (next_ == ParameterRule::kEmbedding) {
        streams_[i] = model_.embed(passes_[i]);
      } else if (next_ < std::ssize(model_.blocks())) {
        streams_[i] = model_.run_blocks(passes_[i], streams_[i], next_, next_ + 1);
      } else if (watch_) {
        inputs_.push_back({model_.final_norm(passes_[i], streams_[i]).value, {model_.head().name}});
      }
      report_inputs();
    }
  }
}

std::vector<int64_t> LayerwiseRun::pass_sizes() const {
  std::vector<int64_t> sizes(passes_.size());
  std::ranges::transform(passes_, sizes.begin(), [](const Pass& pass) { return pass.batch.tokens.size(); });
  return sizes;
}

std::vector<float> LayerwiseRun::logits(size_t pass, int64_t first, int64_t count) {
  std::vector<int32_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return backend_->download_floats(model_.logits(passes_[pass], streams_[pass], backend_->upload_ints(rows)));
}

}  // namespace shoal
