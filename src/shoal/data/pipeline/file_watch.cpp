#include "shoal/data/pipeline/file_watch.h"

#include <sys/stat.h>

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/data/readers/byte_input.h"

namespace shoal {
namespace {

// Zeros for a file that is gone. The size comes first.
std::array<int64_t, 4> status_of(const Path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {status.st_size, static_cast<int64_t>(status.st_ino), status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

// Not through a mapping, where a file that is cut meanwhile would end the process.
uint64_t digest_of_file(const Path& path, uint64_t digest, const std::function<void()>& check_stop) {
  constexpr size_t kSlice = 4 << 20;  // stored fingerprints depend on it
  ByteInput input = open_stored_bytes(path);
  const size_t size = std::min<size_t>(kSlice, status_of(path).front());
  for (std::string_view slice; !(slice = input.peek(size)).empty(); input.consume(slice.size())) {
    check_stop();
    digest = checksum(slice, digest);
  }
  return random_bits(digest, input.offset());
}

}  // namespace

void FileWatch::add(const Path& path) {
  const std::scoped_lock lock(mutex_);
  files_[path] = {status_of(path)};
}

void FileWatch::check(const Path& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(path);
  if (found == files_.end()) return;
  Watched& file = found->second;
  const auto status = status_of(path);
  if (status == file.status) return;
  const bool exists = path_exists(path);
  if (!exists || status.front() != file.status.front() ||
      file.digest != digest_of_file(path, file.seed, [] {})) {
    fail_input(
        "{} has {} since this job opened it.\nPut the same data back to go on, or start anew with the new "
        "data.",
        path.string(), exists ? "changed" : "been moved or deleted");
  }
  file.status = status;
}

uint64_t FileWatch::digest(const Path& path, uint64_t seed, const std::function<void()>& check_stop) {
  const uint64_t digest = digest_of_file(path, seed, check_stop);
  check(path);
  const std::scoped_lock lock(mutex_);
  Watched& file = files_.at(path);
  file.seed = seed;
  file.digest = digest;
  return digest;
}

}  // namespace shoal
