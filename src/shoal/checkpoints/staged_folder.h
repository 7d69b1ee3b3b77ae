// Replacing and removing whole folders so that a kill at any instant leaves the old content or the new.
// The work is done under the hidden names .NAME.new and .NAME.old beside the target.
#pragma once

#include <functional>

#include "shoal/base/files.h"

namespace shoal {

// `fill` writes and syncs files in an empty folder, which then takes the target's place.
void replace_folder(FileSystem& files, const Path& target, const std::function<void(const Path&)>& fill);

void discard_folder(FileSystem& files, const Path& target);

// Cleans up after either of the above was cut short. A kill between the two renames of a replacement leaves
// no target until this has put the old one back.
void recover_folder(FileSystem& files, const Path& target);

// The same for every name in `parent` that `is_target`.
void recover_folders_in(FileSystem& files, const Path& parent,
                        const std::function<bool(std::string_view)>& is_target);

}  // namespace shoal
