// Which of a row's columns are its prompt, its answer, its text or its ids.
#pragma once

#include <string_view>

#include "shoal/data/rows/cells.h"

namespace shoal {

// With neither a prompt nor an answer, the kind is "ids" or "text".
struct RowKind {
  std::string_view name;
  std::string_view prompt;  // a column, which may hold a whole conversation; empty under --prompt-template
  std::string_view answer;  // empty if there is none, or under --completion-template
  bool is_answer_chosen = false;  // by a flag
};

struct KindOptions {
  bool has_prompt_template = false;
  bool has_completion_template = false;
  bool needs_answer = true;
  std::string_view side;  // of a preference pair: the column that is then the answer
};

// Throws InputError if the columns fit no kind, and AmbiguousRow, with the flag for each reading, if they fit
// several and no flag decides. A column that only repeats the text of others is no second reading.
RowKind find_row_kind(const Cells& cells, const KindOptions& options);

// Whether the row says that its answer is bad, as KTO's `"label": false` does. Throws AmbiguousRow for a
// value that may mean so. `answer` is its text, if it has a column of its own.
bool is_labelled_bad(Cells& cells, const RowKind& kind, std::string_view answer);

bool holds_conversation(std::string_view column);

}  // namespace shoal
