#include "shoal/cluster/blob_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>

#include "shoal/base/error.h"
#include "shoal/base/watched_file.h"
#include "shoal/cluster/crypto.h"
#include "shoal/cluster/key.h"
#include "shoal/formats/safetensors.h"

namespace shoal::cluster {
namespace {

constexpr std::string_view kDraftSuffix = ".part";
constexpr std::string_view kPointerSuffix = ".name";  // of a file that holds a blob's hash

constexpr size_t kDraftNameBytes = 8;

bool is_blob_name(std::string_view name, std::string_view suffix = "", size_t bytes = kDigestBytes) {
  return name.size() == 2 * bytes + suffix.size() && name.ends_with(suffix) &&
         name.substr(0, 2 * bytes).find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// As the time of access: to another job that has the file mapped, a new time of writing is a change.
void note_use(const Path& file) {
  std::array<timespec, 2> times = {timespec{}, timespec{.tv_nsec = UTIME_OMIT}};
  ::clock_gettime(CLOCK_REALTIME, times.data());
  ::utimensat(AT_FDCWD, file.c_str(), times.data(), 0);
}

// Maps a finished draft, and gives it its name.
HostTensor adopt_draft(FileSystem& files, const Path& draft, const Path& name) {
  const std::shared_ptr<const WatchedFile> file = WatchedFile::open(draft, name);
  files.rename(draft, name);
  note_use(name);
  return {.bytes = file->bytes(), .owner = file};
}

std::pair<int64_t, int64_t> last_use(const Path& file) {
  struct stat status{};
  ::stat(file.c_str(), &status);
  return {status.st_atim.tv_sec, status.st_atim.tv_nsec};
}

BlobCache::Fill in_slices(uint64_t size, const BlobCache::Fetch& fetch) {
  return [size, &fetch](const std::function<void(std::string_view)>& append) {
    for (uint64_t offset = 0; offset < size;) {
      const std::string part = fetch(offset);
      if (part.empty() || part.size() > size - offset) fail("weights arrived with the wrong size");
      append(part);
      offset += part.size();
    }
  };
}

}  // namespace

Path weight_cache_folder() { return user_folder("XDG_CACHE_HOME", ".cache") / "shoal" / "weights"; }

std::string hash_of(const HostTensor& tensor) {
  constexpr size_t kStride = 1 << 20;
  Sha256 hash;
  for (size_t offset = 0; offset < tensor.bytes.size(); offset += kStride) {
    const HostTensor part{.bytes = tensor.bytes.substr(offset, kStride), .owner = tensor.owner};
    hash.add(part.bytes);
    release_pages(part);
  }
  return hash.hex();
}

BlobCache::BlobCache(FileSystem& files, Path folder) : files_(files), folder_(std::move(folder)) {
  files_.make_folders(folder_);
}

HostTensor BlobCache::get(const std::string& hash, uint64_t size, const Fetch& fetch) const {
  if (!is_blob_name(hash)) fail("'{:.80}' is not a SHA-256", hash);
  if (const std::optional<HostTensor> file = find(hash); file && file->bytes.size() == size) return *file;
  const Path draft = new_draft();
  if (download(draft, in_slices(size, fetch)) != hash) {
    files_.remove_all(draft);
    fail("weights changed while they were being fetched");
  }
  return adopt_draft(files_, draft, folder_ / hash);
}

HostTensor BlobCache::spool(uint64_t size, const Fetch& fetch) const {
  const Path draft = new_draft();
  download(draft, in_slices(size, fetch));
  HostTensor file = map_bytes(draft);
  files_.remove_all(draft);
  return file;
}

HostTensor BlobCache::keep_as(std::string_view name, const Fill& fill) const {
  const Path draft = new_draft();
  const std::string hash = download(draft, fill);
  HostTensor file = adopt_draft(files_, draft, folder_ / hash);
  download(draft, [&](const auto& append) { append(hash); });
  files_.rename(draft, pointer_of(name));
  return file;
}

std::optional<HostTensor> BlobCache::kept_as(std::string_view name) const {
  const Path pointer = pointer_of(name);
  return path_exists(pointer) ? find(read_file(pointer)) : std::nullopt;
}

void BlobCache::trim(uint64_t most_bytes) const {
  const auto now = std::chrono::file_clock::now();
  std::vector<std::pair<std::pair<int64_t, int64_t>, Path>> blobs;
  std::error_code ignored;  // another node may be trimming too
  for (const std::string& name : list_folder(folder_)) {
    if (is_blob_name(name)) blobs.emplace_back(last_use(folder_ / name), folder_ / name);
    if (is_blob_name(name, kDraftSuffix, kDraftNameBytes) &&
        std::filesystem::last_write_time(folder_ / name, ignored) < now - std::chrono::hours(1)) {
      files_.remove_all(folder_ / name);
    }
  }
  std::ranges::sort(blobs, std::greater());
  uint64_t kept = 0;
  for (const auto& [used, path] : blobs) {
    const uint64_t size = std::filesystem::file_size(path, ignored);
    if (!ignored) kept += size;
    if (kept > most_bytes) files_.remove_all(path);
  }
  for (const std::string& name : list_folder(folder_)) {
    if (!is_blob_name(name, kPointerSuffix)) continue;
    std::string hash;
    std::ifstream(folder_ / name) >> hash;
    if (!is_blob_name(hash) || !path_exists(folder_ / hash)) files_.remove_all(folder_ / name);
  }
}

std::optional<HostTensor> BlobCache::find(const std::string& hash) const {
  if (!is_blob_name(hash) || !path_exists(folder_ / hash)) return std::nullopt;
  HostTensor file = map_bytes(folder_ / hash);
  if (hash_of(file) != hash) return std::nullopt;
  note_use(folder_ / hash);
  return file;
}

std::string BlobCache::download(const Path& draft, const Fill& fill) const {
  try {
    const std::unique_ptr<WritableFile> file = files_.create(draft);
    Sha256 hash;
    fill([&](std::string_view part) {
      file->append(part);
      hash.add(part);
    });
    file->close();
    return hash.hex();
  } catch (...) {
    files_.remove_all(draft);
    throw;
  }
}

Path BlobCache::pointer_of(std::string_view name) const {
  return folder_ / Sha256().add(name).hex().append(kPointerSuffix);
}

Path BlobCache::new_draft() const {
  return folder_ / hex_of(secure_random_bytes(kDraftNameBytes)).append(kDraftSuffix);
}

}  // namespace shoal::cluster
