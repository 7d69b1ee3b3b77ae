// Parts of the Hub's weight files, fetched with this machine's own endpoint and token, and kept in its cache.
#pragma once

#include <mutex>

#include "shoal/cluster/blob_cache.h"
#include "shoal/hub/remote_repo.h"

namespace shoal::cluster {

struct HubFile {
  std::string repo;
  std::string commit;
  std::string name;
  std::string hash;  // as the Hub gives it
};

struct HubSpan {
  HubFile file;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// The start of a safetensors file, up to its first tensor.
struct HubHeader {
  std::string file_hash;
  uint64_t file_size = 0;
  std::string bytes;
};

// Any thread may call it. Results are mapped bytes, without type or shape.
class HubFetcher {
 public:
  // With Need::optional, a Hub that does not answer is given up at once.
  HubFetcher(HubSettings settings, Reporter& reporter, RemoteRepo::Need need);

  // From the cache of weights or Hugging Face's, without the network. A span may come from another machine:
  // this and get() throw Error unless it names a safetensors file at a commit.
  std::optional<HostTensor> at_hand(const HubSpan& span) const;
  // Throws Error if the Hub cannot be asked, or has a file with another hash. So a machine that names a span
  // must itself know the file.
  HostTensor get(const HubSpan& span);

  // The file's hash need not be known.
  HubHeader header_of(const HubFile& file);

 private:
  struct Source {
    RemoteRepo repo;
    RemoteFile file;
  };

  Source& source_of(const HubFile& file);

  HubSettings settings_;
  Reporter& reporter_;
  RemoteRepo::Need need_;
  BlobCache cache_;
  std::mutex mutex_;
  std::map<std::string, Source> sources_;
  bool has_told_ = false;
};

}  // namespace shoal::cluster
