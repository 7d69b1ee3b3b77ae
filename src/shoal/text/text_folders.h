// Where a model's tokenizer, templates and generation config are.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"

namespace shoal {

// Folders laid over one another, such as an adapter's over its base's: a file comes from the first that has
// it. A link that leads nowhere counts as a file, so that reading it fails and nothing else takes its place.
class TextFolders {
 public:
  TextFolders() = default;
  // One folder, or none if the path is empty.
  template <std::convertible_to<Path> Folder>
  TextFolders(const Folder& folder) {
    if (!Path(folder).empty()) folders_.emplace_back(folder);
  }

  // These folders, then the others.
  TextFolders over(const TextFolders& others) const {
    TextFolders both = *this;
    both.folders_.insert(both.folders_.end(), others.folders_.begin(), others.folders_.end());
    return both;
  }

  // The first folder that has any of the files; empty if none has.
  Path folder_with(std::initializer_list<std::string_view> names) const {
    for (const Path& folder : folders_) {
      for (const std::string_view name : names) {
        std::error_code ignored;
        if (std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored))) return folder;
      }
    }
    return {};
  }

  // Empty if no folder has it.
  Path find(std::string_view name) const {
    const Path folder = folder_with({name});
    return folder.empty() ? folder : folder / name;
  }

  const std::vector<Path>& all() const { return folders_; }
  bool empty() const { return folders_.empty(); }
  // The first folder, for messages.
  std::string string() const { return empty() ? "" : folders_.front().string(); }

 private:
  std::vector<Path> folders_;
};

}  // namespace shoal
