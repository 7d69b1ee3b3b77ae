#include "shoal/checkpoints/run_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/system.h"
#include "shoal/base/wording.h"
#include "shoal/checkpoints/staged_folder.h"
#include "shoal/formats/model_weights.h"
#include "shoal/formats/peft.h"

namespace shoal {
namespace {

Json written_record(const Path& file) { return path_exists(file) ? read_json_object(file) : Json::object(); }

// Adds a mark for `path` and all that is under it. Links are not followed.
void add_marks(const Path& path, const std::string& name, Json& marks) {
  const std::filesystem::file_status status = std::filesystem::symlink_status(path);
  if (std::filesystem::is_directory(status)) {
    marks[name] = "folder";
    for (const std::string& child : list_folder(path))
      add_marks(path / child, fmt::format("{}/{}", name, child), marks);
  } else if (!std::filesystem::is_regular_file(status)) {
    if (std::filesystem::exists(status)) marks[name] = "other";
  } else {
    constexpr size_t kStride = 1 << 20;
    const MappedFile file(path);
    uint64_t sum = 0;
    for (size_t offset = 0; offset < file.bytes().size(); offset += kStride) {
      sum = checksum(file.bytes().substr(offset, kStride), sum);
      file.release(file.bytes().substr(offset, kStride));
    }
    marks[name] = fmt::format("{:016x}", sum);
  }
}

void add_foreign(const Path& root, const std::string& name, const Json& recorded,
                 std::vector<std::string>& found) {
  const auto entry = recorded.find(name);
  if (entry != recorded.end() && *entry == "folder" && std::filesystem::is_directory(root / name)) {
    for (const std::string& child : list_folder(root / name))
      add_foreign(root, fmt::format("{}/{}", name, child), recorded, found);
    return;
  }
  Json marks = Json::object();
  if (entry != recorded.end()) add_marks(root / name, name, marks);
  if (entry == recorded.end() || marks.value(name, Json()) != *entry) found.push_back(name);
}

void put_record(FileSystem& files, const Path& file, const std::string& name, Json marks) {
  Json all = written_record(file);
  all[name] = std::move(marks);
  write_atomically(files, file, dump_json(all, 2) + "\n");
}

// A run's record of what it wrote, by which it tells that from what a user put in its folder or edited there.
// A `name` is a file or folder directly in the run's.
class WrittenFiles {
 public:
  WrittenFiles(FileSystem& files, Path root) : files_(files), root_(std::move(root)) {}

  Path path() const { return root_ / "written.json"; }

  bool knows(const std::string& name) const { return written_record(path()).contains(name); }
  // `content` is what `name` holds, or is about to hold.
  void record(const std::string& name, const Path& content) const {
    Json marks = Json::object();
    add_marks(content, name, marks);
    put_record(files_, path(), name, std::move(marks));
  }

  // Whatever `name` holds until the next record is the run's.
  void claim(const std::string& name) const { put_record(files_, path(), name, nullptr); }

  // The paths in `name`, from the run's folder, that are not as recorded. Weights are told by size alone.
  std::vector<std::string> foreign(const std::string& name) const {
    std::vector<std::string> found;
    const Json recorded = written_record(path()).value(name, Json::object());
    if (!recorded.is_null() && path_exists(root_ / name)) add_foreign(root_, name, recorded, found);
    return found;
  }

 private:
  FileSystem& files_;
  Path root_;
};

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

}  // namespace

bool is_run_folder(const Path& path) {
  const RunPaths run{path};
  return path_exists(path / kRunLockFile) ||
         (path_exists(run.recipe()) && (path_exists(run.metrics()) || path_exists(run.checkpoints())));
}

RunFolder::RunFolder(FileSystem& files, const Path& root)
    : files_(files), paths_{root}, is_new_(!path_exists(root)), lock_(prepare_run_folder(files, root)) {
  if (!lock_.try_lock(fmt::format("process {} on {}", ::getpid(), host_name()))) {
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
  for (const Path& path : {paths_.inputs(), paths_.metrics(), paths_.reference_scores(), paths_.recipe(),
                           WrittenFiles(files_, paths_.root).path(), paths_.root / kRunLockFile}) {
    files_.remove_all(path);
  }
  for (const Path& folder : {paths_.checkpoints(), paths_.tensorboard(), paths_.root}) {
    if (list_folder(folder).empty()) files_.remove_all(folder);
  }
}

}  // namespace shoal
