#include "shoal/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "shoal/base/error.h"
#include "shoal/base/system.h"

namespace shoal {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

void check(const std::error_code& error, std::string_view action, const Path& path) {
  if (error) fail("cannot {} {}: {}", action, path.string(), error.message());
}

[[noreturn]] void fail_to_read(const Path& path) {
  const std::string cause = last_error().message();
  fail_input("cannot read {}: {}", path.string(), cause);
}

Descriptor open_path(const Path& path, int flags) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0666));
}

class PosixFile final : public WritableFile {
 public:
  PosixFile(const Path& path, int flags) : path_(path), file_(open_path(path, O_WRONLY | O_CREAT | flags)) {
    if (!file_.is_open()) check(last_error(), "write", path_);
  }

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.number(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) check(last_error(), "write", path_);
      if (written > 0) bytes.remove_prefix(written);
    }
  }

  void sync() override {
    if (::fdatasync(file_.number()) != 0) check(last_error(), "write", path_);
  }

  void close() override {
    if (!file_.close()) check(last_error(), "write", path_);
  }

 private:
  Path path_;
  Descriptor file_;
};

class PosixFileSystem final : public FileSystem {
 public:
  std::unique_ptr<WritableFile> create(const Path& path) override {
    return std::make_unique<PosixFile>(path, O_TRUNC);
  }

  std::unique_ptr<WritableFile> open_for_append(const Path& path) override {
    return std::make_unique<PosixFile>(path, O_APPEND);
  }

  void make_folders(const Path& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    check(error, "make the folder", path);
  }

  void rename(const Path& from, const Path& to) override {
    std::error_code error;
    std::filesystem::rename(from, to, error);
    check(error, "write", to);
  }

  void make_link(const Path& target, const Path& link) override {
    std::error_code error;
    std::filesystem::create_symlink(target, link, error);
    check(error, "make the link", link);
  }

  void remove_all(const Path& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    check(error, "remove", path);
  }

  void sync_folder(const Path& path) override {
    const Descriptor folder = open_path(path.empty() ? "." : path, O_RDONLY | O_DIRECTORY);
    // Some network file systems cannot sync a folder, and say so with EINVAL.
    if (!folder.is_open() || (::fsync(folder.number()) != 0 && errno != EINVAL)) {
      check(last_error(), "sync", path);
    }
  }

  uint64_t free_bytes(const Path& path) override {
    std::error_code error;
    const auto space = std::filesystem::space(path, error);
    check(error, "measure the free space at", path);
    return space.available;
  }
};

}  // namespace

std::string read_file(const Path& path) {
  const Descriptor file = open_path(path, O_RDONLY);
  if (!file.is_open()) fail_to_read(path);
  std::string content;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = ::read(file.number(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) fail_to_read(path);
    if (count > 0) content.append(buffer.data(), count);
  }
  return content;
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == '/' || c == '\\'; });
}

bool path_exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::vector<std::string> list_folder(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    check(error, "list", folder);
  }
  std::ranges::sort(names);
  return names;
}

MappedFile::MappedFile(const Path& path) : path_(path) {
  const Descriptor file = open_path(path, O_RDONLY);
  struct stat status{};
  if (!file.is_open() || ::fstat(file.number(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail_input("cannot read {}: it is not a regular file", path.string());
  if (status.st_size == 0) return;
  void* address = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) check(last_error(), "map", path);
  bytes_ = {static_cast<const char*>(address), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::string_view part) const {
  const size_t offset = part.data() - bytes_.data();
  const size_t page_start = offset - offset % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<char*>(bytes_.data()) + page_start, offset + part.size() - page_start, MADV_DONTNEED);
}

FileSystem& real_file_system() {
  static PosixFileSystem files;
  return files;
}

void write_atomically(FileSystem& files, const Path& path, std::string_view content) {
  const Path partial = path.string() + ".shoal-partial";
  const auto file = files.create(partial);
  file->append(content);
  file->sync();
  file->close();
  files.rename(partial, path);
  files.sync_folder(path.parent_path());
}

}  // namespace shoal
