// The nodes that this user runs on this machine, as the notes that they leave tell other commands.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/base/file_lock.h"

namespace shoal::cluster {

struct OwnNode {
  std::string address;          // at which it listens
  std::string key_fingerprint;  // never the key
  std::string key_file;         // its --key-file, if any
  bool has_key_from_variable = false;
  uint64_t cache_bytes = 0;

  bool follows_stored_key() const { return key_file.empty() && !has_key_from_variable; }
};

// Counts for as long as it and its process last. A node that cannot leave a note runs without one.
class NodeNote {
 public:
  NodeNote(const Path& folder, const OwnNode& node);
  ~NodeNote();
  NodeNote(const NodeNote&) = delete;
  NodeNote& operator=(const NodeNote&) = delete;

 private:
  Path file_;
  std::optional<FileLock> lock_;
};

// Also removes the notes of nodes that were killed. Notes that cannot be read are left out.
std::vector<OwnNode> own_nodes(const Path& folder);

}  // namespace shoal::cluster
