// One row's columns, and which of them have been used.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shoal/base/json_fwd.h"

namespace shoal {

using ColumnNames = std::initializer_list<std::string_view>;
// --columns: our name and the file's. An empty one of the file's sets the column aside.
using ColumnChoices = std::vector<std::pair<std::string, std::string>>;

class Cells {
 public:
  // Both must outlive this.
  Cells(const Json& columns, const ColumnChoices& choices) : columns_(columns), choices_(choices) {}

  const Json& all() const { return columns_; }

  // Null if the column is absent or set aside.
  const Json& operator[](std::string_view name) const;
  // The same, and the column counts as used unless it is null.
  const Json& use(std::string_view name);

  // Whether it holds more than blanks.
  bool is_filled(std::string_view name) const;
  // The first that is; else the first that is not null; else "".
  std::string_view first_of(ColumnNames names) const;
  // The first that --columns gives a column for; else "".
  std::string_view first_chosen(ColumnNames names) const;

  // What the file calls it.
  std::string_view given_name(std::string_view name) const;

  bool is_used(std::string_view name) const;
  const std::vector<std::string>& used() const { return used_; }
  std::vector<std::string> unused() const;

 private:
  const Json& columns_;
  const ColumnChoices& choices_;
  std::vector<std::string> used_;
};

// The text in a cell, for finding it in another: without white space, and without the roles of messages.
std::string bare_text(const Json& cell);

// Whether `whole`, a bare text, has every string in the cell, so that nothing is lost with the cell.
bool is_part_of(const Json& cell, std::string_view whole);

// Whether `whole` looks like a copy of the cell, going by the start of the longest string in it.
bool is_repeated_in(const Json& cell, std::string_view whole);

// A table holds lists and objects as JSON. Any other cell is returned as it is.
Json parsed_if_json(const Json& cell);

// Whether it has the `role` or the `from` of a message.
bool is_turn(const Json& value);

}  // namespace shoal
