#include "support/files.h"

#include <cstdlib>

#include "shoal/base/error.h"

namespace shoal::test {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "shoal-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make {}", pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path TempDir::write(std::string_view name, std::string_view content) const {
  Path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  const auto out = real_file_system().create(file);
  out->append(content);
  out->close();
  return file;
}

Path source_folder() { return SHOAL_SOURCE_DIR; }

Path shared_data() { return source_folder().parent_path() / "shared" / "data"; }

}  // namespace shoal::test
