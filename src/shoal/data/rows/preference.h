// The ways in which a preference pair is written, reduced to a prompt, `chosen` and `rejected`.
#pragma once

#include <optional>

#include "shoal/data/rows/cells.h"

namespace shoal {

// Whether the row has two answers, and not two flags of those names.
bool is_preference_pair(const Cells& cells);

// The columns of a pair that is written in another way: as OpenAI's, or as two whole conversations or texts
// with a common start. Nothing if it has a prompt already. The columns that are replaced count as used.
// Throws InputError if the row is no pair.
std::optional<Json> with_prompt_apart(Cells& cells, bool has_prompt_template);

}  // namespace shoal
