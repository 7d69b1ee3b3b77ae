#include "shoal/backends/cpu/ops/row_losses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

// What one member's part of the vocabulary says of a row.
struct RowSummary {
  float maximum;
  float sum;           // of exp(logit - maximum)
  float target_logit;  // 0 if the target is another member's
  int32_t is_first_largest;
};

// Negative if the target is another member's.
int64_t own_target(const op::HeadLoss& op, int64_t row) {
  const int64_t target = data<int32_t>(op.targets)[row] - op.first_row;
  return target < op.vocabulary() ? target : -1;
}

// If gradients are wanted, leaves exp(logit - maximum) in place of the logits.
RowSummary summarize_row(const Kernels& kernels, const op::HeadLoss& op, int64_t row, float* logits) {
  const int64_t target = own_target(op, row);
  RowSummary summary{kernels.max(logits, op.vocabulary())};
  if (target >= 0) {
    summary.target_logit = logits[target];
    summary.is_first_largest = logits[target] == summary.maximum &&
                               std::find(logits, logits + target, summary.maximum) == logits + target;
  }
  summary.sum = kernels.exp_sum(logits, summary.maximum, op.wants_gradients() ? f32_at(logits) : Floats{},
                                op.vocabulary());
  return summary;
}

// Scores a row from all the members' summaries and, if `dlogits` is present, writes its gradient there.
void score_row(const Kernels& kernels, const op::HeadLoss& op, int64_t row,
               std::span<const RowSummary> summaries, float* exponentials, Floats dlogits) {
  const RowSummary& best = *std::ranges::max_element(summaries, {}, &RowSummary::maximum);
  float sum = 0;
  float margin = best.maximum;
  for (const RowSummary& summary : summaries) {
    sum += summary.sum * std::exp(summary.maximum - best.maximum);
    margin -= summary.target_logit;
  }
  data<float>(op.losses)[row] = std::log(sum) + margin;
  data<int32_t>(op.correct)[row] = best.is_first_largest;
  if (!dlogits) return;
  const float weight = data<float>(op.token_weights)[row] / op.temperature;
  const float rescale = std::exp(summaries[op.group.index()].maximum - best.maximum);
  const int64_t target = own_target(op, row);
  const float at_target = target >= 0 ? exponentials[target] * rescale - sum : 0;
  kernels.scale_add(weight * rescale / sum, f32_at(exponentials), {}, dlogits, op.vocabulary());
  if (target >= 0) kernels.scale_add(weight / sum, f32_at(&at_target), {}, dlogits + target, 1);
}

// The same for KL(lead, other).
struct DivergenceSummary {
  struct Softmax {
    float maximum;
    float sum;
  };
  Softmax lead, other;
  float cross;  // the sum of exp(lead - maximum) * (lead - other)
};

// Leaves exp(logit - maximum) in place of both rows; but if the student leads, its differences from the
// teacher in place of the teacher's.
DivergenceSummary summarize_divergence(const Kernels& kernels, const op::HeadLoss& op, float* student,
                                       float* teacher) {
  constexpr int64_t kRun = 2048;
  float* lead = op.is_reversed ? student : teacher;
  float* other = op.is_reversed ? teacher : student;
  const int64_t count = op.vocabulary();
  const float lead_top = kernels.max(lead, count);
  const float other_top = kernels.max(other, count);
  double lead_sum = 0;
  double other_sum = 0;
  double cross = 0;
  std::array<float, kRun> differences;  // NOLINT(cppcoreguidelines-pro-type-member-init): written first
  for (int64_t at = 0; at < count; at += kRun) {
    const int64_t size = std::min(kRun, count - at);
    kernels.scale_add(-1, f32_at(other + at), f32_at(lead + at), f32_at(differences.data()), size);
    lead_sum += kernels.exp_sum(lead + at, lead_top, f32_at(lead + at), size);
    other_sum += kernels.exp_sum(other + at, other_top, f32_at(other + at), size);
    cross += kernels.dot(f32_at(lead + at), f32_at(differences.data()), size);
    if (op.is_reversed) std::copy_n(differences.begin(), size, other + at);
  }
  return {{lead_top, static_cast<float>(lead_sum)},
          {other_top, static_cast<float>(other_sum)},
          static_cast<float>(cross)};
}

double log_sum_of(std::span<const DivergenceSummary> summaries,
                  DivergenceSummary::Softmax DivergenceSummary::* which) {
  double top = -INFINITY;
  for (const DivergenceSummary& summary : summaries) top = std::max<double>(top, (summary.*which).maximum);
  double sum = 0;
  for (const DivergenceSummary& summary : summaries)
    sum += (summary.*which).sum * std::exp((summary.*which).maximum - top);
  return top + std::log(sum);
}

void score_divergence(const Kernels& kernels, const op::HeadLoss& op, int64_t row,
                      std::span<const DivergenceSummary> summaries, float* student, float* teacher,
                      Floats dlogits) {
  const double lead = log_sum_of(summaries, &DivergenceSummary::lead);
  const double other = log_sum_of(summaries, &DivergenceSummary::other);
  double mean = 0;  // of the differences, under the lead's distribution
  for (const DivergenceSummary& summary : summaries)
    mean += summary.cross * std::exp(summary.lead.maximum - lead);
  data<float>(op.losses)[row] = static_cast<float>(mean - lead + other);
  if (!dlogits) return;

  const DivergenceSummary& own = summaries[op.group.index()];
  const double weight = data<float>(op.token_weights)[row] / op.temperature;
  const auto of_lead = static_cast<float>(weight * std::exp(own.lead.maximum - lead));
  const int64_t count = op.vocabulary();
  if (op.is_reversed) {
    const auto centre = static_cast<float>(mean);
    for (int64_t i = 0; i < count; ++i) student[i] *= teacher[i] - centre;
    kernels.scale_add(of_lead, f32_at(student), {}, dlogits, count);
    return;
  }
  kernels.scale_add(-of_lead, f32_at(teacher), {}, f32_at(teacher), count);
  kernels.scale_add(static_cast<float>(weight * std::exp(own.other.maximum - other)), f32_at(student),
                    f32_at(teacher), dlogits, count);
}

// summarize(i) for each row, then score(i, every member's summary of it).
template <class Summarize, class Score>
void score_together(Device& device, const op::HeadLoss& op, int64_t rows, const Summarize& summarize,
                    const Score& score) {
  using Summary = decltype(summarize(0));
  std::vector<Summary> own(rows);
  device.for_each_row(rows, op.vocabulary(), [&](int64_t i) {
    own[i] = summarize(i);
    // Alone, the row can be finished while it is in cache.
    if (op.group.size() == 1) score(i, std::span<const Summary>(&own[i], 1));
  });
  if (op.group.size() == 1) return;

  const size_t bytes = own.size() * sizeof(Summary);
  const std::vector<Message> all = op.group.all_gather({reinterpret_cast<const char*>(own.data()), bytes});
  if (std::ranges::count(all, bytes, &Message::size) != std::ssize(all))
    fail("head_loss: the ranks are out of step");
  device.for_each_row(rows, op.vocabulary(), [&](int64_t i) {
    std::vector<Summary> summaries(all.size());
    for (size_t member = 0; member < all.size(); ++member)
      std::memcpy(&summaries[member], all[member].data() + i * sizeof(Summary), sizeof(Summary));
    score(i, summaries);
  });
}

}  // namespace

void score_rows(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows, const Tensor& logits,
                const Tensor& teacher, const Tensor& dlogits) {
  const Kernels& kernels = device.kernels();
  const auto at = [](const Tensor& matrix, int64_t i) { return data<float>(matrix) + i * matrix.columns(); };
  if (!teacher) {
    score_together(
        device, op, std::ssize(rows),
        [&](int64_t i) { return summarize_row(kernels, op, rows[i], at(logits, i)); },
        [&](int64_t i, std::span<const RowSummary> all) {
          score_row(kernels, op, rows[i], all, at(logits, i), matrix(dlogits).at(i));
        });
    return;
  }
  score_together(
      device, op, std::ssize(rows),
      [&](int64_t i) { return summarize_divergence(kernels, op, at(logits, i), at(teacher, i)); },
      [&](int64_t i, std::span<const DivergenceSummary> all) {
        score_divergence(kernels, op, rows[i], all, at(logits, i), at(teacher, i), matrix(dlogits).at(i));
      });
}

}  // namespace shoal::cpu
