// What the data pipeline hands to training and evaluation.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal {

constexpr int32_t kNoTarget = -100;

// One example, or one packed row. The three lists are equally long and hold no padding.
struct Example {
  std::vector<int32_t> inputs;
  // targets[i] is the token to predict after inputs[i], or kNoTarget. An unpacked example's last token is an
  // input with no target.
  std::vector<int32_t> targets;
  // Attention stays inside a segment, and a new segment starts wherever the position is 0.
  std::vector<int32_t> positions;
  // UTF-8 bytes of the targets, an EOS counting as one.
  int64_t target_bytes = 0;
  // Joins the example before it. A group, such as a preference pair, is never split between passes or ranks.
  bool continues_group = false;

  // Of a prompt, which has no targets: the JSON text that data/rows/questions.h describes.
  std::string question;

  // What a batch's source adds for its objective.
  double advantage = 0;                     // of an answer over the others to its prompt
  double reference_log_prob = 0;            // of all the targets together
  std::vector<double> reference_log_probs;  // of each
};

}  // namespace shoal
