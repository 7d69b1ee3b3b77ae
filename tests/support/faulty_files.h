// A file system that goes wrong on cue.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <vector>

#include "shoal/base/files.h"

namespace shoal::test {

// Writes real files, but only pretends to sync them. For one thread at a time.
class FaultyFileSystem final : public FileSystem {
 public:
  enum class Fault : uint8_t {
    fail,  // that one operation throws
    die,   // an append is cut in half; that operation and all later ones throw, as if the process were gone
  };

  // `operation` counts from 0, starting now.
  void inject(Fault fault, int64_t operation);
  bool has_struck() const { return struck_; }

  // The disk is full after this many more bytes.
  void limit_space(uint64_t bytes) { space_ = bytes; }

  // Undoes what a power cut could: bytes not synced, and new names and renames whose folder was not synced.
  // The one exception is a rename over an existing file, which stays.
  void cut_power();

  std::unique_ptr<WritableFile> create(const Path& path) override;
  std::unique_ptr<WritableFile> open_for_append(const Path& path) override;
  void make_folders(const Path& path) override;
  void rename(const Path& from, const Path& to) override;
  void make_link(const Path& target, const Path& link) override;
  void remove_all(const Path& path) override;
  void sync_folder(const Path& path) override;
  uint64_t free_bytes(const Path& path) override;

 private:
  class File;

  struct UnsyncedName {
    Path path;
    Path renamed_from;  // a name in the same folder, or empty if the path is new
  };

  bool dies_next() const { return fault_ == Fault::die && countdown_ == 0; }
  void begin(const Path& path);
  std::unique_ptr<WritableFile> open(const Path& path, bool keep);
  void move_records(const Path& from, const Path& to);

  Fault fault_ = Fault::fail;
  int64_t countdown_ = -1;
  bool struck_ = false;
  uint64_t space_ = std::numeric_limits<int64_t>::max();
  std::map<Path, uint64_t> synced_sizes_;
  std::vector<UnsyncedName> unsynced_names_;
};

// Calls `scenario` with each kind of fault at operation 0, 1, 2... until one lies past the last operation.
// The scenario calls `arm` just before the operations under test. Returns how many there are.
int64_t for_each_fault(
    const std::function<void(FaultyFileSystem&, const std::function<void()>& arm)>& scenario);

// Whether `action` returned without an Error.
bool succeeds(const std::function<void()>& action);

}  // namespace shoal::test
