// A node's cache of weights, a file for each tensor under its SHA-256. It is all that a node writes.
#pragma once

#include <functional>

#include "shoal/base/files.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal::cluster {

// Of its bytes, which do not stay in memory if they are mapped.
std::string hash_of(const HostTensor& tensor);

// Results are mapped bytes, without type or shape. Several nodes may share the folder.
class BlobCache {
 public:
  // Gives the bytes from an offset on, as many as it likes but at least one.
  using Fetch = std::function<std::string(uint64_t offset)>;

  BlobCache(FileSystem& files, Path folder, uint64_t most_bytes);

  // The bytes with this hash, fetched first if the cache lacks them or its copy is damaged. Throws Error if
  // `hash` is not 64 hex digits, or if what was fetched has another.
  HostTensor get(const std::string& hash, uint64_t size, const Fetch& fetch) const;

  // The same for bytes that will not be wanted again, whose file is gone once the result is.
  HostTensor spool(uint64_t size, const Fetch& fetch) const;

  // Removes the files that were used longest ago until the rest are within the limit.
  void trim() const;

 private:
  // Returns the hash of what it wrote.
  std::string download(const Path& draft, uint64_t size, const Fetch& fetch) const;
  Path new_draft() const;

  FileSystem& files_;
  Path folder_;
  uint64_t most_bytes_;
};

}  // namespace shoal::cluster
