// Reading files, and the one seam through which all writes go so that tests can make them fail.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

using Path = std::filesystem::path;

// Throws InputError, naming the path, if the file cannot be read.
std::string read_file(const Path& path);

// Whether a name taken from a file or a server stays inside the folder it is joined to.
bool is_plain_file_name(std::string_view name);

// False, not an error, for a path that cannot be examined or a link that leads nowhere.
bool path_exists(const Path& path);

// The names in a folder, sorted. Empty if it does not exist; throws Error if it cannot be listed.
std::vector<std::string> list_folder(const Path& folder);

// A whole file mapped read-only. Throws InputError, naming the path, if it cannot be opened.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const Path& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }

  // Gives back the memory behind a part of bytes(). The part stays readable.
  void release(std::string_view part) const;

 private:
  Path path_;
  std::string_view bytes_;
};

// Unbuffered: once append returns, the bytes survive the death of the process.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual void append(std::string_view bytes) = 0;
  // Once this returns, the bytes also survive a power cut.
  virtual void sync() = 0;
  virtual void close() = 0;
};

// Every call throws Error, naming the path and the cause, when it fails.
class FileSystem {
 public:
  virtual ~FileSystem() = default;
  virtual std::unique_ptr<WritableFile> create(const Path& path) = 0;
  virtual std::unique_ptr<WritableFile> open_for_append(const Path& path) = 0;
  virtual void make_folders(const Path& path) = 0;
  virtual void rename(const Path& from, const Path& to) = 0;
  virtual void make_link(const Path& target, const Path& link) = 0;
  // A path that does not exist is no error.
  virtual void remove_all(const Path& path) = 0;
  virtual void sync_folder(const Path& path) = 0;
  virtual uint64_t free_bytes(const Path& path) = 0;
};

FileSystem& real_file_system();

// After a crash at any instant the file has either its old content or all of the new.
void write_atomically(FileSystem& files, const Path& path, std::string_view content);

}  // namespace shoal
