// Noticing that a data file is no longer the one that was opened.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "shoal/base/files.h"

namespace shoal {

// Usable from many threads at once.
class FileWatch {
 public:
  void add(const Path& path);

  // Throws InputError if a file that was added has changed since. One that was only touched, or replaced by a
  // copy, passes if its digest has been taken.
  void check(const Path& path);

  // Of the bytes of a file that was added. `check_stop` is called between reads.
  uint64_t digest(const Path& path, uint64_t seed, const std::function<void()>& check_stop);

 private:
  struct Watched {
    std::array<int64_t, 4> status{};
    uint64_t seed = 0;
    std::optional<uint64_t> digest;
  };

  std::mutex mutex_;
  std::map<Path, Watched> files_;
};

}  // namespace shoal
