// The shapes that a row may have, reduced to four.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/data/options.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {

struct TextRow {
  std::string_view text;  // points into the columns
};

// A prompt and its answer, for a model with no chat template.
struct PairRow {
  std::string prompt;
  std::string completion;
};

struct ChatRow {
  std::shared_ptr<const Json> messages;
  std::shared_ptr<const Json> tools;
};

struct IdsRow {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // as many as ids
};

using RowContent = std::variant<TextRow, PairRow, ChatRow, IdsRow>;

// Every column that some kind of row has.
std::vector<std::string> row_columns();

// What the readers must deliver for parse_row().
ReaderOptions reader_options_for(const DataOptions& options);

// Throws InputError, without the row's place, if the columns fit no kind or hold the wrong things.
RowContent parse_row(const Json& columns, const DataOptions& options, bool has_template);

// A line of JSON that parse_row() reads as the same row, with no --columns.
std::string row_as_json(const Json& columns, const DataOptions& options);
std::string text_row_as_json(std::string_view text);

// Roughly what a value takes.
size_t memory_bytes(const Json& value);

}  // namespace shoal
