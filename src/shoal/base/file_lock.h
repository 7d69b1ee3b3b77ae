// An exclusive lock between processes.
#pragma once

#include <string_view>

#include "shoal/base/error.h"
#include "shoal/base/files.h"
#include "shoal/base/system.h"

namespace shoal {

// The file system has no flock, as some network ones do not.
class LocksUnsupported : public Error {
 public:
  using Error::Error;
};

// An flock on a file, which is made if it is absent. It is freed on destruction, or when the process dies.
class FileLock {
 public:
  // Does not take the lock yet. Throws Error if the file cannot be opened.
  explicit FileLock(Path path);
  ~FileLock();

  // False if someone else holds it. Otherwise the file says `holder` until the lock is freed.
  bool try_lock(std::string_view holder = "");

 private:
  Path path_;
  Descriptor file_;
  bool held_ = false;
};

}  // namespace shoal
