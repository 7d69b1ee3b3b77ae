// The text of --prompt-template and --completion-template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/json_fwd.h"

namespace shoal {

// {name} stands for a column, and {name.key.0} for something inside one. \n, \t and \\ are escapes, and {{
// and }} give a brace. Other braces, as of JSON, stay text.
class ColumnTemplate {
 public:
  // Throws InputError, starting with `flag`, if the text names no column.
  ColumnTemplate(std::string_view text, std::string_view flag);

  // In lower case. A name with a dot is listed whole, and up to the dot.
  const std::vector<std::string>& columns() const { return columns_; }

  // Without its cells.
  std::string own_text() const;

  // Cells go in as they are: null as nothing, a list or an object as JSON. Throws InputError if one is
  // absent.
  std::string fill(const Json& row) const;

 private:
  struct Field {
    std::string text_before;
    std::string name;
  };

  std::string flag_;
  std::vector<Field> fields_;
  std::string text_after_;
  std::vector<std::string> columns_;
};

}  // namespace shoal
