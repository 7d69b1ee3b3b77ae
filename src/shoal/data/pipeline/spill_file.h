// Bytes that are too many for memory, and that no other process or later run needs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shoal/base/files.h"
#include "shoal/base/system.h"

namespace shoal {

// The last megabyte is in memory, so small data makes no file. The file has no name, so nothing is left of it
// however the process ends. Calls throw Error, naming the folder, if the disk fails or is full.
class SpillFile {
 public:
  // An empty folder is the system's temporary one.
  explicit SpillFile(Path folder) : folder_(std::move(folder)) {}

  uint64_t size() const { return written_ + tail_.size(); }
  void append(std::string_view bytes);
  // Of bytes that were appended. Usable from many threads at once.
  void read(uint64_t offset, void* out, size_t count) const;

 private:
  void write(std::string_view bytes);
  [[noreturn]] void fail_to(std::string_view action) const;

  Path folder_;
  Descriptor file_;
  uint64_t written_ = 0;
  std::string tail_;
};

}  // namespace shoal
