// A machine's cache of weights, a file for each tensor under its SHA-256. It is all that a job leaves.
#pragma once

#include <functional>
#include <optional>

#include "shoal/base/files.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal::cluster {

// Of its bytes, which do not stay in memory if they are mapped.
std::string hash_of(const HostTensor& tensor);

// This user's.
Path weight_cache_folder();

struct CacheContents {
  int64_t files = 0;  // of tensors
  uint64_t bytes = 0;
  // Seconds since the last use of the file that was used longest ago, and of the one used last.
  std::optional<double> oldest_seconds, newest_seconds;
};

CacheContents cache_contents(const Path& folder);

// Removes what a BlobCache wrote there, but for downloads under way, and returns what that was. Whoever has a
// tensor mapped keeps it.
CacheContents clear_cache(FileSystem& files, const Path& folder);

// Results are mapped bytes, without type or shape. Several nodes may share the folder.
class BlobCache {
 public:
  // Gives the bytes from an offset on, as many as it likes but at least one.
  using Fetch = std::function<std::string(uint64_t offset)>;
  // Gives all the bytes, piece by piece.
  using Fill = std::function<void(const std::function<void(std::string_view)>& append)>;

  BlobCache(FileSystem& files, Path folder);

  // The bytes with this hash, fetched first if the cache lacks them or its copy is damaged. Throws Error if
  // `hash` is not 64 hex digits, or if what was fetched has another.
  HostTensor get(const std::string& hash, uint64_t size, const Fetch& fetch) const;

  // The same for bytes that will not be wanted again, whose file is gone once the result is.
  HostTensor spool(uint64_t size, const Fetch& fetch) const;

  // For bytes whose hash is not known beforehand, but which never change under their name.
  HostTensor keep_as(std::string_view name, const Fill& fill) const;
  // Nothing if they are absent or damaged.
  std::optional<HostTensor> kept_as(std::string_view name) const;

  // Removes the files that were used longest ago until the rest are within the limit.
  void trim(uint64_t most_bytes) const;

 private:
  std::optional<HostTensor> find(const std::string& hash) const;
  // Returns the hash of what it wrote.
  std::string download(const Path& draft, const Fill& fill) const;
  Path pointer_of(std::string_view name) const;
  Path new_draft() const;

  FileSystem& files_;
  Path folder_;
};

}  // namespace shoal::cluster
