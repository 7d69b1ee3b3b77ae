#include "shoal/cluster/blob_cache.h"

#include <algorithm>
#include <chrono>
#include <fstream>

#include "shoal/base/error.h"
#include "shoal/cluster/crypto.h"
#include "shoal/cluster/key.h"
#include "shoal/formats/safetensors.h"

namespace shoal::cluster {
namespace {

constexpr std::string_view kDraftSuffix = ".part";
constexpr std::string_view kPointerSuffix = ".name";  // of a file that holds a blob's hash

bool is_blob_name(std::string_view name) {
  return name.size() == 2 * kDigestBytes &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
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
  HostTensor file = map_bytes(draft);
  files_.rename(draft, folder_ / hash);
  return file;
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
  HostTensor file = map_bytes(draft);
  files_.rename(draft, folder_ / hash);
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
  std::vector<std::pair<std::filesystem::file_time_type, Path>> blobs;
  std::error_code ignored;  // another node may be trimming too
  for (const std::string& name : list_folder(folder_)) {
    const auto used = std::filesystem::last_write_time(folder_ / name, ignored);
    if (is_blob_name(name)) blobs.emplace_back(used, folder_ / name);
    if (name.ends_with(kDraftSuffix) && used < now - std::chrono::hours(1)) files_.remove_all(folder_ / name);
  }
  std::ranges::sort(blobs, std::greater());
  uint64_t kept = 0;
  for (const auto& [used, path] : blobs) {
    const uint64_t size = std::filesystem::file_size(path, ignored);
    if (!ignored) kept += size;
    if (kept > most_bytes) files_.remove_all(path);
  }
  for (const std::string& name : list_folder(folder_)) {
    if (!name.ends_with(kPointerSuffix)) continue;
    std::string hash;
    std::ifstream(folder_ / name) >> hash;
    if (!is_blob_name(hash) || !path_exists(folder_ / hash)) files_.remove_all(folder_ / name);
  }
}

std::optional<HostTensor> BlobCache::find(const std::string& hash) const {
  if (!is_blob_name(hash) || !path_exists(folder_ / hash)) return std::nullopt;
  HostTensor file = map_bytes(folder_ / hash);
  if (hash_of(file) != hash) return std::nullopt;
  std::error_code ignored;
  std::filesystem::last_write_time(folder_ / hash, std::chrono::file_clock::now(), ignored);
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

Path BlobCache::new_draft() const { return folder_ / hex_of(secure_random_bytes(8)).append(kDraftSuffix); }

}  // namespace shoal::cluster
