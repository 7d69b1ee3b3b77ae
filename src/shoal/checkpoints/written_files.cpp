#include "shoal/checkpoints/written_files.h"

#include <fmt/format.h>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"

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
  } else if (path.extension() == ".safetensors") {
    marks[name] = std::filesystem::file_size(path);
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

}  // namespace

bool WrittenFiles::knows(const std::string& name) const { return written_record(path()).contains(name); }

void WrittenFiles::record(const std::string& name, const Path& content) const {
  Json marks = Json::object();
  add_marks(content, name, marks);
  put_record(files_, path(), name, std::move(marks));
}

void WrittenFiles::claim(const std::string& name) const { put_record(files_, path(), name, nullptr); }

std::vector<std::string> WrittenFiles::foreign(const std::string& name) const {
  std::vector<std::string> found;
  const Json recorded = written_record(path()).value(name, Json::object());
  if (!recorded.is_null() && path_exists(root_ / name)) add_foreign(root_, name, recorded, found);
  return found;
}

}  // namespace shoal
