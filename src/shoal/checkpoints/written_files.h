// A run's record of what it wrote, by which it tells that from what a user put in its folder or edited there.
#pragma once

#include <string>
#include <vector>

#include "shoal/base/files.h"

namespace shoal {

// A `name` is a file or folder directly in the run's.
class WrittenFiles {
 public:
  WrittenFiles(FileSystem& files, Path root) : files_(files), root_(std::move(root)) {}

  Path path() const { return root_ / "written.json"; }

  bool knows(const std::string& name) const;
  // `content` is what `name` holds, or is about to hold.
  void record(const std::string& name, const Path& content) const;
  // Whatever `name` holds until the next record is the run's.
  void claim(const std::string& name) const;

  // The paths in `name`, from the run's folder, that are not as recorded. Weights are told by size alone.
  std::vector<std::string> foreign(const std::string& name) const;

 private:
  FileSystem& files_;
  Path root_;
};

}  // namespace shoal
