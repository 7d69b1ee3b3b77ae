// What one pass over the data holds.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

struct DataCounts {
  int64_t examples = 0;  // packed rows and evaluation windows count one each
  int64_t tokens = 0;    // inputs
  int64_t targets = 0;
  int64_t truncated = 0;  // examples that lost their end and were kept
  int64_t dropped = 0;    // left without a target, or a last packed row that was too short
  int64_t bad_rows = 0;   // skipped under skip_bad_rows
  int64_t longest = 0;    // the most inputs in one example
  // Rows with something that the chat template does not write.
  int64_t omitted_calls = 0;
  int64_t omitted_tools = 0;

  DataCounts& operator+=(const DataCounts& other);
  bool operator==(const DataCounts&) const = default;
};

struct DataScan {
  uint64_t fingerprint = 0;  // Dataset::fingerprint()
  bool counted = false;      // if not, only counts.bad_rows is known
  DataCounts counts;

  // Needs `counted`.
  int64_t steps_per_epoch(int64_t batch_size) const {
    return (counts.examples + batch_size - 1) / batch_size;
  }

  std::string to_json() const;
  // Throws InputError if the text is not from to_json().
  static DataScan from_json(std::string_view text);

  bool operator==(const DataScan&) const = default;
};

}  // namespace shoal
