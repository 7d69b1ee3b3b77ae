#include "shoal/train/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/train/staged_folder.h"

namespace shoal {
namespace {

// The first file of a run, so it also marks one that was killed before it wrote anything else.
constexpr std::string_view kRunLockFile = "run.lock";

bool has_no_files(const Path& folder) {
  // A freshly formatted volume comes with lost+found.
  return std::ranges::all_of(list_folder(folder),
                             [](const std::string& name) { return name == "lost+found"; });
}

// Returns the path of the lock file.
Path prepare_run_folder(FileSystem& files, const Path& root) {
  if (root.empty() || (path_exists(root) && !std::filesystem::is_directory(root))) {
    fail_input("'{}' is not a folder; give --out a new or empty one", root.string());
  }
  if (!has_no_files(root) && !is_run_folder(root)) {
    fail_input("{} has files in it and is not a run; give --out a new or empty folder", root.string());
  }
  if (!path_exists(root)) {
    files.make_folders(root);
    files.sync_folder(root / "..");
  }
  return root / kRunLockFile;
}

std::string this_process() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("process {} on {}", ::getpid(), host.data());
}

}  // namespace

bool is_run_folder(const Path& path) {
  const RunPaths run{path};
  return path_exists(path / kRunLockFile) ||
         (path_exists(run.recipe()) && (path_exists(run.metrics()) || path_exists(run.checkpoints())));
}

RunFolder::RunFolder(FileSystem& files, const Path& root)
    : files_(files), paths_{root}, lock_(prepare_run_folder(files, root)) {
  if (!lock_.try_lock(this_process())) {
    const std::string holder = read_file(root / kRunLockFile);
    fail_input("{} is in use by {}; stop that one, or give another --out", root.string(),
               holder.empty() ? "another command" : holder);
  }
  recover_folder(files_, paths_.model());
  recover_folder(files_, paths_.model_files());
}

void RunFolder::publish_model(const Fill& fill) { replace_folder(files_, paths_.model(), fill); }

void RunFolder::publish_model_files(const Fill& fill) { replace_folder(files_, paths_.model_files(), fill); }

void RunFolder::retire_model() { discard_folder(files_, paths_.model()); }

}  // namespace shoal
