#include "shoal/checkpoints/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"
#include "shoal/checkpoints/staged_folder.h"
#include "shoal/checkpoints/written_files.h"
#include "shoal/formats/model_weights.h"
#include "shoal/formats/peft.h"

namespace shoal {
namespace {

// The first file of a run, so it also marks one that was killed before it wrote anything else.
constexpr std::string_view kRunLockFile = "run.lock";

bool has_no_files(const Path& folder) {
  // A freshly formatted volume comes with lost+found.
  return std::ranges::all_of(list_folder(folder),
                             [](const std::string& name) { return name == "lost+found"; });
}

bool is_weights_name(std::string_view name) {
  const bool is_shard = name.starts_with("model-0") && name.find("-of-") != std::string_view::npos &&
                        name.ends_with(".safetensors");
  return is_shard || name == kWeightsFile || name == kShardIndexFile || name == kAdapterWeightsFile;
}

// A lock file alone does not make the other files a run's: a start that failed leaves one, and other
// programs use the name.
bool has_foreign_run_files(const RunPaths& run) {
  const Path lock = run.root / kRunLockFile;
  if (const std::string holder = path_exists(lock) ? read_file(lock) : "";
      !holder.empty() && !holder.starts_with("process ")) {
    return true;
  }
  if (path_exists(run.inputs()) && path_exists(run.recipe())) return false;
  if (path_exists(run.recipe())) return !read_file(run.recipe()).starts_with("# Every setting of this run");
  return list_folder(run.checkpoints()).empty() && (path_exists(run.metrics()) || path_exists(run.inputs()));
}

// Returns the path of the lock file.
Path prepare_run_folder(FileSystem& files, const Path& root) {
  if (root.empty() || (path_exists(root) && !std::filesystem::is_directory(root))) {
    fail_input("'{}' is not a folder; give --out a new or empty one", root.string());
  }
  if (!has_no_files(root) && (!is_run_folder(root) || has_foreign_run_files({root}))) {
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
    : files_(files), paths_{root}, is_new_(!path_exists(root)), lock_(prepare_run_folder(files, root)) {
  if (!lock_.try_lock(this_process())) {
    const std::string holder = read_file(root / kRunLockFile);
    fail_input("{} is in use by {}; stop that one, or give another --out", root.string(),
               holder.empty() ? "another command" : holder);
  }
  recover_folder(files_, paths_.model());
  recover_folder(files_, paths_.model_files());
}

std::vector<std::string> RunFolder::foreign_parts(const Path& path) const {
  const WrittenFiles written(files_, paths_.root);
  const std::string name = path.filename();
  // A run of format 1 has no record. Its model is a copy of its model files, with the weights.
  if (written.knows(name) || !path_exists(paths_.inputs())) return written.foreign(name);
  std::vector<std::string> found;
  if (path != paths_.model()) return found;
  for (const std::string& child : list_folder(path)) {
    const Path original = paths_.model_files() / child;
    const bool is_copy = std::filesystem::is_regular_file(original) &&
                         std::filesystem::is_regular_file(path / child) &&
                         read_file(original) == read_file(path / child);
    if (!is_copy && !is_weights_name(child)) found.push_back(fmt::format("{}/{}", name, child));
  }
  return found;
}

void RunFolder::check_replaceable(const Path& path) const {
  const std::vector<std::string> found = foreign_parts(path);
  if (found.empty()) return;
  fail_input(
      "going on would replace {}, and shoal did not write {} as it is now.\n"
      "Move that out of {}, or give another --out.",
      path.string(), comma_list(found), paths_.root.string());
}

void RunFolder::publish(const Path& target, const Fill& fill) {
  check_replaceable(target);
  discard_folder(files_, target);  // so that the record never describes other content than the folder's
  replace_folder(files_, target, [&](const Path& staged) {
    fill(staged);
    WrittenFiles(files_, paths_.root).record(target.filename(), staged);
    if (path_exists(target)) check_replaceable(target);
  });
}

void RunFolder::publish_model(const Fill& fill) { publish(paths_.model(), fill); }

void RunFolder::publish_model_files(const Fill& fill) { publish(paths_.model_files(), fill); }

void RunFolder::rewrite(const Path& path, const std::function<void()>& change) {
  check_replaceable(path);
  const WrittenFiles written(files_, paths_.root);
  written.claim(path.filename());
  try {
    change();
  } catch (const InputError&) {
    written.record(path.filename(), path);
    throw;
  }
  written.record(path.filename(), path);
}

void RunFolder::amend(const Path& folder, const std::function<void()>& change) {
  if (WrittenFiles(files_, paths_.root).knows(folder.filename()) && foreign_parts(folder).empty()) {
    rewrite(folder, change);
  } else {
    change();
  }
}

bool RunFolder::has_model() const {
  return std::ranges::any_of(list_folder(paths_.model()), is_weights_name);
}

void RunFolder::retire_model() {
  check_replaceable(paths_.model());
  discard_folder(files_, paths_.model());
}

void RunFolder::remove_if_new() {
  if (!is_new_) return;
  for (const Path& path : {paths_.held_out(), paths_.model_files()}) {
    if (foreign_parts(path).empty()) files_.remove_all(path);
  }
  for (const std::string& name : list_folder(paths_.tensorboard())) {
    if (name.ends_with(".shoal")) files_.remove_all(paths_.tensorboard() / name);
  }
  for (const Path& path : {paths_.inputs(), paths_.metrics(), paths_.recipe(),
                           WrittenFiles(files_, paths_.root).path(), paths_.root / kRunLockFile}) {
    files_.remove_all(path);
  }
  for (const Path& folder : {paths_.checkpoints(), paths_.tensorboard(), paths_.root}) {
    if (list_folder(folder).empty()) files_.remove_all(folder);
  }
}

}  // namespace shoal
