// Scratch folders and the public test data.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "shoal/base/files.h"

namespace shoal::test {

// A new empty folder, removed with its contents when this goes out of scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }

  // Writes a file, making the folders above it, and returns its path.
  Path write(std::string_view name, std::string_view content) const;

 private:
  Path path_;
};

// The top of the checkout.
Path source_folder();

// The public data beside the checkout. It may be absent: see SKIP_WITHOUT_SHARED_DATA.
Path shared_data();

}  // namespace shoal::test

#define SKIP_WITHOUT_SHARED_DATA() \
  if (!std::filesystem::exists(::shoal::test::shared_data())) GTEST_SKIP() << "../shared/data is absent"
