#include "shoal/checkpoints/staged_folder.h"

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr std::string_view kStagedSuffix = ".new";
constexpr std::string_view kReplacedSuffix = ".old";

Path hidden_beside(const Path& target, std::string_view suffix) {
  return target.parent_path() / fmt::format(".{}{}", target.filename().string(), suffix);
}

void recover_if_possible(FileSystem& files, const Path& target) {
  try {
    recover_folder(files, target);
  } catch (const Error&) {
    return;  // the first failure is the one to report, and the next start tries again
  }
}

}  // namespace

void recover_folder(FileSystem& files, const Path& target) {
  const Path replaced = hidden_beside(target, kReplacedSuffix);
  const Path staged = hidden_beside(target, kStagedSuffix);
  if (path_exists(replaced)) {
    if (!path_exists(target)) files.rename(replaced, target);
    files.sync_folder(target.parent_path());  // or a power cut could undo the rename but not the removal
    files.remove_all(replaced);
  }
  if (path_exists(staged)) files.remove_all(staged);
}

void recover_folders_in(FileSystem& files, const Path& parent,
                        const std::function<bool(std::string_view)>& is_target) {
  for (const std::string& name : list_folder(parent)) {
    if (name.starts_with('.') && (name.ends_with(kStagedSuffix) || name.ends_with(kReplacedSuffix))) {
      const std::string target = Path(name.substr(1)).stem();
      if (is_target(target)) recover_folder(files, parent / target);
    }
  }
}

void replace_folder(FileSystem& files, const Path& target, const std::function<void(const Path&)>& fill) {
  const Path staged = hidden_beside(target, kStagedSuffix);
  recover_folder(files, target);
  try {
    files.make_folders(staged);
    fill(staged);
    files.sync_folder(staged);
    if (path_exists(target)) files.rename(target, hidden_beside(target, kReplacedSuffix));
    files.rename(staged, target);
    files.sync_folder(target.parent_path());
  } catch (...) {
    recover_if_possible(files, target);  // above all, gives a full disk its space back
    throw;
  }
  recover_folder(files, target);
}

void discard_folder(FileSystem& files, const Path& target) {
  recover_folder(files, target);
  if (!path_exists(target)) return;
  const Path hidden = hidden_beside(target, kStagedSuffix);
  files.rename(target, hidden);
  files.sync_folder(target.parent_path());
  files.remove_all(hidden);
}

}  // namespace shoal
