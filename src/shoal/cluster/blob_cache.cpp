#include "shoal/cluster/blob_cache.h"

#include <algorithm>
#include <chrono>

#include "shoal/base/error.h"
#include "shoal/cluster/crypto.h"
#include "shoal/formats/safetensors.h"

namespace shoal::cluster {
namespace {

constexpr std::string_view kDraftSuffix = ".part";

bool is_blob_name(std::string_view name) {
  return name.size() == 2 * kDigestBytes &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::string hash_of(const HostTensor& tensor) {
  constexpr size_t kStride = 4 << 20;
  Sha256 hash;
  for (size_t offset = 0; offset < tensor.bytes.size(); offset += kStride) {
    const HostTensor part{.bytes = tensor.bytes.substr(offset, kStride), .owner = tensor.owner};
    hash.add(part.bytes);
    release_pages(part);
  }
  return hash.hex();
}

BlobCache::BlobCache(FileSystem& files, Path folder, uint64_t most_bytes)
    : files_(files), folder_(std::move(folder)), most_bytes_(most_bytes) {
  files_.make_folders(folder_);
}

HostTensor BlobCache::get(const std::string& hash, uint64_t size, const Fetch& fetch) const {
  if (!is_blob_name(hash)) fail("'{:.80}' is not a SHA-256", hash);
  const Path path = folder_ / hash;
  if (path_exists(path)) {
    HostTensor file = map_bytes(path);
    if (file.bytes.size() == size && hash_of(file) == hash) {
      std::error_code ignored;
      std::filesystem::last_write_time(path, std::chrono::file_clock::now(), ignored);
      return file;
    }
  }
  const Path draft = new_draft();
  if (download(draft, size, fetch) != hash) {
    files_.remove_all(draft);
    fail("weights changed while they were being fetched");
  }
  HostTensor file = map_bytes(draft);
  files_.rename(draft, path);
  return file;
}

HostTensor BlobCache::spool(uint64_t size, const Fetch& fetch) const {
  const Path draft = new_draft();
  download(draft, size, fetch);
  HostTensor file = map_bytes(draft);
  files_.remove_all(draft);
  return file;
}

void BlobCache::trim() const {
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
    if (kept > most_bytes_) files_.remove_all(path);
  }
}

std::string BlobCache::download(const Path& draft, uint64_t size, const Fetch& fetch) const {
  try {
    const std::unique_ptr<WritableFile> file = files_.create(draft);
    Sha256 hash;
    for (uint64_t offset = 0; offset < size;) {
      const std::string part = fetch(offset);
      if (part.empty() || part.size() > size - offset) fail("weights arrived with the wrong size");
      file->append(part);
      hash.add(part);
      offset += part.size();
    }
    file->close();
    return hash.hex();
  } catch (...) {
    files_.remove_all(draft);
    throw;
  }
}

Path BlobCache::new_draft() const { return folder_ / hex_of(secure_random_bytes(8)).append(kDraftSuffix); }

}  // namespace shoal::cluster
