// Tells the user how rows are read, and what of them goes unused.
#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "shoal/base/reporter.h"
#include "shoal/data/rows/row.h"

namespace shoal {

// Usable from many threads at once.
class RowSurvey {
 public:
  // Says, after the name of the source, whatever no earlier row has shown. `notes` are the encoder's.
  void add(const RowReading& reading, std::span<const std::string> notes, std::string_view source,
           Reporter& reporter);

  // Of all rows so far: the kind, or "mixed"; and the columns that some row had and none used.
  std::string kind() const;
  std::vector<std::string> unused_columns() const;

 private:
  bool is_new(const std::string& fact);

  mutable std::mutex mutex_;
  std::string kind_;
  std::string last_layout_;
  std::set<std::string> said_;
  std::set<std::string> used_;
  std::vector<std::string> unused_;
};

}  // namespace shoal
