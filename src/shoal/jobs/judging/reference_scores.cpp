#include "shoal/jobs/judging/reference_scores.h"

#include <cmath>
#include <numeric>
#include <set>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/runtime/leader.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

uint64_t answer_key(const Example& example) { return checksum(pack(example.inputs, example.targets)); }

// No larger than the passes that were planned for.
std::optional<int64_t> reference_micro_batch(const Recipe& recipe) {
  return recipe.generations ? std::nullopt : recipe.micro_batch;
}

}  // namespace

void ReferenceScores::keep_in(FileSystem& files, const Path& file, bool resumes) {
  std::string kept;
  for (const std::string& line : split_at(resumes && path_exists(file) ? read_file(file) : "", '\n')) {
    const Json batch = json_or_null(line);
    if (!batch.is_object() || !std::ranges::all_of(batch, &Json::is_number)) continue;  // torn by a crash
    for (const auto& [key, sum] : batch.items()) sums_[std::strtoull(key.c_str(), nullptr, 16)] = sum;
    kept += line + "\n";
  }
  write_atomically(files, file, kept);
  file_ = files.open_for_append(file);
}

void ReferenceScores::sync() {
  if (file_) file_->sync();
}

void ReferenceScores::add_sums(std::span<Example> examples) {
  if (!group_.setup().frozen) return;
  // Whole groups, so that a first step has the very passes of the model's, and a margin of exactly 0.
  std::vector<Example> fresh;
  for (std::span<const Example> rest = examples; !rest.empty();
       rest = rest.subspan(first_group(rest).size())) {
    const std::span<const Example> group = first_group(rest);
    if (std::ranges::any_of(group,
                            [&](const Example& example) { return !sums_.contains(answer_key(example)); }))
      fresh.insert(fresh.end(), group.begin(), group.end());
  }
  add_each(fresh);
  Json line;
  for (const Example& example : fresh) {
    const double sum =
        std::accumulate(example.reference_log_probs.begin(), example.reference_log_probs.end(), 0.0);
    if (sums_.emplace(answer_key(example), sum).second)
      line[fmt::format("{:016x}", answer_key(example))] = sum;
  }
  if (file_ && !line.is_null()) file_->append(dump_json(line) + "\n");
  for (Example& example : examples) example.reference_log_prob = sums_.at(answer_key(example));
}

void ReferenceScores::add_each(std::span<Example> examples) const {
  if (examples.empty()) return;
  const std::vector<double> log_probs =
      predict_on(group_, Predictor::reference, examples, reference_micro_batch(group_.setup().recipe))
          .log_probs;
  if (!std::ranges::all_of(log_probs, [](double value) { return std::isfinite(value); }))
    fail("the reference model gives probabilities that are not finite");
  for (auto next = log_probs.begin(); Example & example : examples) {
    example.reference_log_probs.assign(next, next + std::ssize(example.inputs));
    next += std::ssize(example.inputs);
  }
}

}  // namespace shoal
