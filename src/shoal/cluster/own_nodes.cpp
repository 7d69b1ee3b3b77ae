#include "shoal/cluster/own_nodes.h"

#include "shoal/base/json.h"
#include "shoal/cluster/crypto.h"

namespace shoal::cluster {
namespace {

// Machines may share a home folder.
std::string note_prefix() { return host_name() + "@"; }

std::optional<OwnNode> read_note(const Path& file) {
  try {
    // A note is locked before it is written, so one that can be read and then locked has lost its node.
    const Json note = parse_json(read_file(file), "a note");
    if (!FileLock(file).try_lock()) {
      return OwnNode{note.at("address"), note.at("key_fingerprint"), note.at("key_file"),
                     note.at("has_key_from_variable"), note.at("cache_bytes")};
    }
    real_file_system().remove_all(file);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is coming or going
  }
  return std::nullopt;
}

}  // namespace

NodeNote::NodeNote(const Path& folder, const OwnNode& node)
    : file_(folder / (note_prefix() + hex_of(secure_random_bytes(8)))) {
  if (folder.empty()) return;
  try {
    real_file_system().make_folders(folder);
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
    lock_.emplace(file_).try_lock(dump_json({{"address", node.address},
                                             {"key_fingerprint", node.key_fingerprint},
                                             {"key_file", node.key_file},
                                             {"has_key_from_variable", node.has_key_from_variable},
                                             {"cache_bytes", node.cache_bytes}}));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as in a container with a read-only home
  }
}

NodeNote::~NodeNote() {
  std::error_code ignored;
  std::filesystem::remove(file_, ignored);
}

std::vector<OwnNode> own_nodes(const Path& folder) {
  std::vector<OwnNode> nodes;
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    if (!entry.path().filename().string().starts_with(note_prefix())) continue;
    if (std::optional<OwnNode> node = read_note(entry.path())) nodes.push_back(std::move(*node));
  }
  return nodes;
}

}  // namespace shoal::cluster
