// When a predicted tool call counts as a target call.
#pragma once

#include <span>

#include "shoal/score/answers.h"

namespace shoal::score {

// From the least to the most that is asked of the arguments.
enum class Strictness : uint8_t { name, bag_of_words, lenient, strict };

// Each predicted call in turn uses up the first remaining target that it matches.
int64_t count_matches(std::span<const Call> predicted, std::span<const Call> targets, Strictness strictness);

// Whether each target can be given a predicted call of its own, with none left over. `rules` is a record's
// `target_message_match_rules`, or null. Throws InputError for malformed rules, whatever was predicted.
bool calls_pair_off(std::span<const Call> predicted, std::span<const Call> targets, const Json& rules);

}  // namespace shoal::score
