// The pipeline's calls on rows.
#pragma once

#include "shoal/data/rows/row_reader.h"

namespace shoal {

ReaderOptions reader_options_for(const DataOptions& options);
RowContent parse_row(const Json& columns, const DataOptions& options, bool has_template);
std::string row_as_json(const Json& columns, const DataOptions& options);

// Roughly what a value takes.
size_t memory_bytes(const Json& value);

}  // namespace shoal
