// Which files make up a model, and gathering those of one commit.
#pragma once

#include <string>
#include <vector>

#include "shoal/hub/remote_repo.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {

// Works from the cache alone, or with a `remote` to fill its gaps. A file is absent only on the Hub's word: a
// 404 with EntryNotFound and a commit, or a list of the commit's files.
class SnapshotBuilder {
 public:
  // `commit` is empty if the revision's is not known.
  SnapshotBuilder(RepoCache& cache, RemoteRepo* remote, std::string revision, std::string commit);

  // Returns what is lacking for the snapshot to be of use, or "". Throws Error if the remote neither gives a
  // file nor vouches for its absence.
  std::string gather(HubFiles wanted);

  // The files that the cache neither has nor knows for certain to be absent.
  const std::vector<std::string>& undecided() const { return undecided_; }
  // The first of those that many models have and that nothing says is absent, or "".
  const std::string& first_unasked() const { return first_unasked_; }

  HubSnapshot snapshot() const { return {cache_.snapshot(commit_), commit_}; }

 private:
  // Other tools fill the cache without asking for the rare files.
  enum class Kind : uint8_t { usual, rare };

  std::string gather_files(HubFiles wanted);
  bool gather_tokenizer();
  void gather_named_templates();
  std::string gather_weights(HubFiles wanted);
  bool obtain(const std::string& name, Kind kind = Kind::usual);
  bool download(const std::string& name);
  void list_files();
  void account_for_bare_404s();

  RepoCache& cache_;
  RemoteRepo* remote_;
  std::string revision_;
  std::string commit_;  // empty until the first file is found
  std::optional<FileNames> listing_;
  bool listing_asked_ = false;
  std::vector<std::string> bare_404s_;
  std::vector<std::string> undecided_;
  std::string first_unasked_;
  std::string first_missing_;  // that the commit has and the cache lacks
};

}  // namespace shoal
