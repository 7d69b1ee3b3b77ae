#include "shoal/export/destination.h"

#include "shoal/base/error.h"
#include "shoal/base/file_lock.h"

namespace shoal {
namespace {

uint64_t bytes_under(const Path& path) {
  if (!std::filesystem::is_directory(path)) return std::filesystem::file_size(path);
  uint64_t bytes = 0;
  for (const std::string& name : list_folder(path)) bytes += bytes_under(path / name);
  return bytes;
}

}  // namespace

Destination::Destination(const Path& out, Kind kind) : typed_(out.string()), kind_(kind) {
  if (out.empty()) fail_input("no destination given; add --out PATH");
  std::error_code error;
  path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(out), error);
  if (error) fail_input("--out {}: {}", typed_, error.message());
  if (kind == Kind::file && (!out.has_filename() || std::filesystem::is_directory(path_, error)))
    fail_input("--out {} is a folder; name a file, such as {}", typed_, (out / "model.gguf").string());
  if (!path_.has_filename()) path_ = path_.parent_path();
  check_free();
  // Replacing it would leave the user's shell in a folder that no longer exists.
  if (path_ == std::filesystem::current_path(error))
    fail_input("--out {} is the current folder; name a new one", typed_);
  Path ancestor = path_.parent_path();
  while (!path_exists(ancestor) && ancestor.has_relative_path()) ancestor = ancestor.parent_path();
  if (!std::filesystem::is_directory(ancestor, error))
    fail_input("--out {}: {} is not a folder", typed_, ancestor.string());
}

void Destination::check_free() const {
  using std::filesystem::file_type;
  std::error_code error;
  const file_type found = std::filesystem::symlink_status(path_, error).type();
  if (found == file_type::not_found) return;
  const file_type wanted = kind_ == Kind::file ? file_type::regular : file_type::directory;
  if (found == wanted && std::filesystem::is_empty(path_, error)) return;
  fail_input("--out {} exists already, and an export replaces nothing; remove it, or name another", typed_);
}

uint64_t Destination::publish(FileSystem& files, const std::function<void(const Path&)>& fill) const {
  const Path workplace = path_.parent_path() / fmt::format(".{}.exporting", path_.filename().string());
  const Path staged = workplace / "output";
  files.make_folders(workplace);
  FileLock lock(workplace / "lock");
  if (!lock.try_lock()) fail_input("another command is exporting to {}", typed_);
  uint64_t bytes = 0;
  try {
    files.remove_all(staged);
    if (kind_ == Kind::folder) files.make_folders(staged);
    fill(staged);
    if (kind_ == Kind::folder) files.sync_folder(staged);
    bytes = bytes_under(staged);
    check_free();  // again, as writing may have taken minutes
    files.rename(staged, path_);
    files.sync_folder(path_.parent_path());
  } catch (...) {
    files.remove_all(workplace);
    throw;
  }
  files.remove_all(workplace);
  return bytes;
}

}  // namespace shoal
