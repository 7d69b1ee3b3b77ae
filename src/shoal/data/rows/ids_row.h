// Rows that are tokenised already.
#pragma once

#include "shoal/data/rows/cells.h"
#include "shoal/data/rows/row.h"

namespace shoal {

// A token is a target unless `labels` or a mask says otherwise; those that `attention_mask` calls padding go.
// Throws InputError if a list holds the wrong things, or is not as long as the ids.
IdsRow read_ids_row(Cells& cells);

}  // namespace shoal
