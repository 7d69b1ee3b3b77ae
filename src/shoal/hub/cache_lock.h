// The lock on one file of the cache, taken as huggingface_hub takes it.
#pragma once

#include "shoal/base/file_lock.h"

namespace shoal {

// An flock or, on a file system without those, a marker PATH.soft that names its process and host. The marker
// of a dead process on this host is taken over.
class CacheLock {
 public:
  explicit CacheLock(const Path& path) : flock_(path), marker_(path.string() + ".soft") {}
  ~CacheLock();
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;

  // False if someone else holds it.
  bool try_lock();

  // What to tell a user who is kept waiting.
  std::string waiting_message() const;

 private:
  bool try_marker();

  FileLock flock_;
  Path marker_;
  bool has_flock_ = true;
  bool marked_ = false;
};

}  // namespace shoal
