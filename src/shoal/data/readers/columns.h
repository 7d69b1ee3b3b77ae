// Which of a file's columns are wanted, and under what names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/json_fwd.h"

namespace shoal {

// One row cannot be read. The message starts with its place, and the reader has moved past it.
// After any other error the reader must not be used again. Plain text never throws this.
class BadRow : public InputError {
 public:
  using InputError::InputError;
};

// One pair of --columns: the file's `source` column is delivered as `target`.
struct ColumnRename {
  std::string target;
  std::string source;
};

// text, prompt, completion, messages and the other names that training understands.
std::vector<std::string> standard_columns();

// Parses "prompt=question,completion=answer". Throws InputError if a target is not one of `standard`.
std::vector<ColumnRename> parse_column_renames(std::string_view text,
                                               const std::vector<std::string>& standard = standard_columns());

struct ReaderOptions {
  // Matched ignoring case and surrounding space, as are the renames' sources.
  std::vector<std::string> wanted = standard_columns();
  std::vector<ColumnRename> renames;
  std::string encoding;       // of the files that have no byte-order mark and are not UTF-8
  bool keeps_others = false;  // the columns that are not wanted come with their values too
};

class ColumnMap {
 public:
  explicit ColumnMap(const ReaderOptions& options);

  bool wants(std::string_view name) const;
  bool keeps(std::string_view name) const { return keeps_others_ || wants(name); }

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
  bool keeps_others_;
};

}  // namespace shoal
