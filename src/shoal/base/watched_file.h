// Mapped files that another program may overwrite or cut while they are in use, as weights are.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "shoal/base/error.h"
#include "shoal/base/files.h"

namespace shoal {

class FileChanged : public Error {
 public:
  using Error::Error;
};

// Where a plain mapping of a file that was cut raises SIGBUS, this one reads as zeros. So whoever reads it
// must ask has_changed() before trusting the result.
class WatchedFile : public MappedFile {
 public:
  // `final_name` is for a file that is about to be renamed.
  static std::shared_ptr<const WatchedFile> open(const Path& path, const Path& final_name = {});
  // Null unless `owner` came from open().
  static const WatchedFile* behind(const std::shared_ptr<const void>& owner);

  ~WatchedFile();
  WatchedFile(const WatchedFile&) = delete;
  WatchedFile& operator=(const WatchedFile&) = delete;

  const Path& name() const { return name_; }
  // A file that was deleted, or that another was renamed over, has not: its bytes are as they were.
  bool has_changed() const;
  // Of its inode, size and times when it was opened. No write to the file leaves this the same.
  uint64_t stamp() const { return stamp_; }

 private:
  WatchedFile(const Path& path, const Path& final_name);

  Path name_;
  uint64_t inode_ = 0;
  uint64_t content_ = 0;  // of its size and the time of the last write
  uint64_t stamp_ = 0;
  std::atomic<bool> was_cut_ = false;
};

// The files behind some tensors. Each is watched only for as long as something else keeps it mapped.
class WatchedFiles {
 public:
  // Ignores an owner that is not a WatchedFile.
  void add(const std::shared_ptr<const void>& owner);
  void add_all(const auto& named_tensors) {
    for (const auto& [name, tensor] : named_tensors) add_tensor(tensor);
  }
  // Or those that it is derived from.
  void add_tensor(const auto& tensor) {
    for (const auto& part : stored_parts(tensor)) add(part.owner);
  }
  void merge(const WatchedFiles& other);

  // The message for the first file that has changed.
  std::optional<std::string> change() const;
  // Throws that as FileChanged.
  void check() const;
  // The same for each step of decoding. With thousands of files it skips calls, to stay under 2% of the time.
  void check_often();

 private:
  std::map<const WatchedFile*, std::weak_ptr<const void>> files_;
  std::chrono::steady_clock::time_point next_check_;
};

}  // namespace shoal
