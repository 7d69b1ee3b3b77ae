#include "shoal/text/text_folders.h"

namespace shoal {

TextFolders TextFolders::over(const TextFolders& others) const {
  TextFolders both = *this;
  both.folders_.insert(both.folders_.end(), others.folders_.begin(), others.folders_.end());
  return both;
}

Path TextFolders::folder_with(std::initializer_list<std::string_view> names) const {
  for (const Path& folder : folders_) {
    for (const std::string_view name : names) {
      std::error_code ignored;
      if (std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored))) return folder;
    }
  }
  return {};
}

Path TextFolders::find(std::string_view name) const {
  const Path folder = folder_with({name});
  return folder.empty() ? folder : folder / name;
}

}  // namespace shoal
