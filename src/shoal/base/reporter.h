// How the library talks to the user without printing.
#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

struct Progress {
  enum class Unit : uint8_t { items, bytes };

  std::string_view task;  // "train", or the name of the file being fetched
  int64_t done = 0;
  int64_t total = 0;        // 0 when unknown; the task ends when done reaches it
  std::string_view detail;  // "loss 1.234, 410 tok/s"
  Unit unit = Unit::items;
};

// This base class discards everything. Implementations accept calls from any thread.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void info(std::string_view /*message*/) {}
  virtual void warn(std::string_view /*message*/) {}
  virtual void progress(const Progress& /*progress*/) {}
};

}  // namespace shoal
