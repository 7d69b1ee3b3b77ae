// What one pass over the data holds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

struct DataCounts {
  int64_t examples = 0;  // packed rows and evaluation windows count one each
  int64_t tokens = 0;    // inputs
  int64_t targets = 0;
  int64_t truncated = 0;     // examples that were cut at seq_len and kept
  int64_t dropped = 0;       // left without a target, or a last packed row that was too short
  int64_t bad_rows = 0;      // skipped under skip_bad_rows
  int64_t longest = 0;       // the most inputs in one example
  int64_t labelled_bad = 0;  // rows that are left out, as their own label says not to learn them

  DataCounts& operator+=(const DataCounts& other) {
    examples += other.examples;
    tokens += other.tokens;
    targets += other.targets;
    truncated += other.truncated;
    dropped += other.dropped;
    bad_rows += other.bad_rows;
    labelled_bad += other.labelled_bad;
    longest = std::max(longest, other.longest);
    return *this;
  }

  bool operator==(const DataCounts&) const = default;
};

// Raise it with any change to the examples that some rows become. A run whose scan has another number is
// scanned again when it resumes, and goes on only if its own examples are the same.
constexpr int64_t kRowReading = 2;

struct DataScan {
  uint64_t fingerprint = 0;  // Dataset::fingerprint()
  bool counted = false;      // if not, only counts.bad_rows is known
  DataCounts counts;
  int64_t reading = kRowReading;
  // Of the examples in file order or, if not `counted`, of a sample of the rows. Reading 1 had none.
  uint64_t digest = 0;
  // The least that gives these examples and the held-out ones; for DataOptions::finds_seq_len.
  int64_t seq_len = 0;
  bool has_windows = false;  // whether the window's length may decide some example's

  // Takes in the lengths of validation data, which is read with the same options.
  void make_room_for(const DataScan& validation) {
    seq_len = std::max(seq_len, validation.seq_len);
    has_windows = has_windows || validation.has_windows;
  }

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
