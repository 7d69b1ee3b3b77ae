// Rows of data that come from the caller's own code instead of files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal {

struct RowChunk {
  std::vector<std::string> rows;  // each a JSON object, as on a line of a JSONL file; none at an epoch's end
  std::string state;  // UTF-8; if not empty, start() comes back with it to the first of these rows
};

// A resumed run starts the provider at a saved state. Without one, or if that gives other rows than before,
// it reads the epoch from its start and passes over the rows that were used.
class RowProvider {
 public:
  enum class Extent : uint8_t {
    once,     // can be read one time, as a pipe can
    unknown,  // can be started again, and may have no end; training needs a number of steps
    finite,   // can be started again, and is read through before training to be checked and counted
  };

  virtual ~RowProvider() = default;

  virtual Extent extent() const = 0;
  // Called before each pass. An empty state is the start of the epoch; they are numbered from 0.
  virtual void start(int64_t epoch, const std::string& state) = 0;
  // The next few rows.
  virtual RowChunk read() = 0;
};

}  // namespace shoal
