// Which of a file's columns are wanted, and under what names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/readers/record_reader.h"

namespace shoal {

class ColumnMap {
 public:
  explicit ColumnMap(const ReaderOptions& options);

  bool wants(std::string_view name) const;

  // Whether a file that has this name is likely to be a table of rows. Prose and hooks have a `context`
  // too.
  bool marks_a_row(std::string_view name) const;

  // Whether the column is delivered as one that may hold a list.
  bool takes_list(std::string_view name) const;

  // Gives a row's wanted columns their standard names. Throws BadRow if a rename's source is missing, or if
  // two columns differ only in case and neither is spelt exactly.
  Json rename(Json row, const std::string& place) const;

 private:
  struct Rule {
    std::string target;
    std::string source;
    std::string folded_source;
    bool required;
  };

  std::vector<Rule> rules_;
};

}  // namespace shoal
