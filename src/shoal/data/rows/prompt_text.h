// A prompt with what belongs to it in other columns: its passage, its input and its choices.
#pragma once

#include <string>

#include "shoal/data/rows/cells.h"

namespace shoal {

// Joins the parts that are not empty with a blank line.
std::string paragraphs(const std::string& first, const std::string& second);

// The passage, the prompt in `column`, `input` and the choices, as paragraphs. A part that the prompt has
// already is not repeated. `answer` decides how choices are labelled: from 0 if it is a number, and otherwise
// from A.
std::string prompt_with_context(Cells& cells, std::string_view column, const Json& answer);

// For a prompt that cannot be added to. Throws AmbiguousRow if there is a passage or choices that it lacks.
void check_has_context(const Cells& cells, std::string_view column, const Json& prompt);

}  // namespace shoal
