// One repository's folder in the Hugging Face cache, laid out as huggingface_hub does it:
//   blobs/HASH                  a file's content
//   snapshots/COMMIT/NAME       a link to its blob
//   refs/REVISION               the commit that a branch or tag stood at
//   .no_exist/COMMIT/NAME       the commit has no such file
//   trees/COMMIT.json           the commit's files; only read here
// shoal adds listings/COMMIT.json, in the form of a tree but without hashes, and cards/COMMIT.json, a data
// set's card as the Hub reads it.
#pragma once

#include <map>
#include <set>

#include "shoal/base/json_fwd.h"
#include "shoal/hub/hub.h"

namespace shoal {

// Paths within a repository.
using FileNames = std::set<std::string>;
// The same with their bytes, which are 0 where unknown.
using FileSizes = std::map<std::string, int64_t>;

std::optional<FileNames> names_of(const std::optional<FileSizes>& files);

enum class RepoKind : uint8_t { model, dataset };

// Commits and hashes become file names, so whatever a server sends as one must pass these.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

// Whether a file has this SHA-256, as large files are named, or this Git blob SHA-1, as the others are.
bool has_hub_hash(const Path& file, std::string_view hash);

class RepoCache {
 public:
  // What .no_exist says. An empty entry may stand for any 404, so shoal writes the Hub's answer into its own.
  enum class Absence : uint8_t { unknown, presumed, certain };

  RepoCache(const HubSettings& settings, const std::string& repo, FileSystem& files, Reporter& reporter,
            RepoKind kind = RepoKind::model);

  // Empty if unknown.
  std::string commit_of(const std::string& revision) const;
  Path snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }
  Path blob(const std::string& hash) const { return root_ / "blobs" / hash; }
  Absence absence(const std::string& commit, const std::string& name) const;
  std::optional<FileNames> listing(const std::string& commit) const { return names_of(sizes(commit)); }
  std::optional<FileSizes> sizes(const std::string& commit) const;
  // Null if unknown.
  Json card(const std::string& commit) const;
  // Of the downloads that broke off.
  uint64_t partial_bytes() const;

  void record_commit(const std::string& revision, const std::string& commit);
  void record_absent(const std::string& commit, const std::string& name);
  void record_listing(const std::string& commit, const FileNames& names);
  void record_sizes(const std::string& commit, const FileSizes& files);
  void record_card(const std::string& commit, const Json& card);

  // Puts a file in the snapshot. Unless its blob is there already, `download` is called to complete the
  // partial file it is given. Waits for any other process that is fetching the same blob.
  void add_file(const std::string& commit, const std::string& name, const std::string& hash,
                const std::function<void(const Path& partial)>& download);

 private:
  Path absence_entry(const std::string& commit, const std::string& name) const;
  void with_lock(const std::string& key, const std::function<void()>& action);

  const HubSettings& settings_;
  FileSystem& files_;
  Reporter& reporter_;
  Path root_;
};

}  // namespace shoal
