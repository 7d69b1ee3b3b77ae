#include "shoal/hub/hub.h"

#include <algorithm>
#include <set>

#include "shoal/base/wording.h"
#include "shoal/formats/model_weights.h"
#include "shoal/hub/remote_repo.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {
namespace {

// Gathers the wanted files of one commit: from the cache alone, or with a `remote` to fill its gaps.
class SnapshotBuilder {
 public:
  SnapshotBuilder(RepoCache& cache, RemoteRepo* remote, std::string revision, std::string commit)
      : cache_(cache), remote_(remote), revision_(std::move(revision)), commit_(std::move(commit)) {}

  // Returns what is lacking for the snapshot to be of use, or "".
  std::string gather(HubFiles wanted) {
    const bool model = obtain("config.json");
    const bool adapter = obtain("adapter_config.json");
    obtain("generation_config.json");
    if (wanted == HubFiles::config) return model || adapter ? "" : "config.json";
    // An adapter may leave the tokenizer to its base, and a tokenizer may come without a model.
    const bool tokenizer = gather_tokenizer();
    if (wanted == HubFiles::tokenizer) return tokenizer || adapter ? "" : "tokenizer.json";
    if (!model && !adapter) return "config.json";
    if (adapter && obtain("adapter_model.safetensors")) return "";
    if (!model) return "adapter_model.safetensors";
    // Weights may come without a tokenizer too, but only the Hub can say that they do.
    const bool tokenizer_unasked = !tokenizer && remote_ == nullptr && is_undecided("tokenizer.json");
    return tokenizer_unasked ? "tokenizer.json" : gather_weights(wanted);
  }

  // The files that the cache neither has nor knows to be absent.
  const std::vector<std::string>& undecided() const { return undecided_; }

  HubSnapshot snapshot() const { return {cache_.snapshot(commit_), commit_}; }

 private:
  bool is_undecided(std::string_view name) const {
    return std::ranges::find(undecided_, name) != undecided_.end();
  }

  bool gather_tokenizer() {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"})
      obtain(name);
    if (obtain("tokenizer.json")) return true;
    obtain("added_tokens.json");
    return obtain("vocab.json") && obtain("merges.txt");
  }

  std::string gather_weights(HubFiles wanted) {
    if (wanted == HubFiles::outline) {
      if (!path_exists(snapshot().folder / kWeightsFile)) obtain(std::string(kShardIndexFile));
      return "";
    }
    if (obtain(std::string(kWeightsFile))) return "";
    if (!obtain(std::string(kShardIndexFile))) return std::string(kWeightsFile);
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : read_shard_index(snapshot().folder / kShardIndexFile))
      shards.insert(shard);
    for (const std::string& shard : shards) {
      if (!obtain(shard)) return shard;
    }
    return "";
  }

  bool obtain(const std::string& name) {
    if (!commit_.empty() && path_exists(snapshot().folder / name)) return true;
    if (!commit_.empty() && cache_.is_known_absent(commit_, name)) return false;
    const auto file =
        remote_ != nullptr ? remote_->find(commit_.empty() ? revision_ : commit_, name) : std::nullopt;
    if (!file) {
      undecided_.push_back(name);
      return false;
    }
    if (commit_.empty()) {
      commit_ = file->commit;
      cache_.record_commit(revision_, commit_);
    }
    cache_.add_file(commit_, name, file->hash,
                    [&](const Path& partial) { remote_->download(*file, partial); });
    return true;
  }

  RepoCache& cache_;
  RemoteRepo* remote_;
  std::string revision_;
  std::string commit_;  // empty until the first file is found
  std::vector<std::string> undecided_;
};

HubSnapshot complete_from_hub(const HubId& id, const std::string& commit, HubFiles wanted, RepoCache& cache,
                              RemoteRepo& remote) {
  SnapshotBuilder builder(cache, &remote, id.revision, commit);
  const std::string lacking = builder.gather(wanted);
  HubSnapshot snapshot = builder.snapshot();
  // A mirror may answer a bare 404 for a missing repository too; that says nothing of its files.
  if (snapshot.commit.empty() || list_folder(snapshot.folder).empty()) {
    fail_input("{}@{} was not found on the Hub, or has no {}; check the name", id.repo, id.revision, lacking);
  }
  for (const std::string& name : builder.undecided()) cache.record_absent(snapshot.commit, name);
  if (lacking.ends_with("model.safetensors")) {
    fail_input(
        "{} has no {}, and shoal reads neither pytorch_model.bin nor GGUF; use a repository or revision with "
        "safetensors weights, or convert it with transformers' save_pretrained",
        id.repo, lacking);
  }
  if (!lacking.empty()) fail_input("{} has no {}", id.repo, lacking);
  return snapshot;
}

}  // namespace

HubSnapshot fetch_from_hub(const HubId& id, HubFiles wanted, const HubSettings& settings, FileSystem& files,
                           Reporter& reporter) {
  RepoCache cache(settings, id.repo, files, reporter);
  const std::string commit = cache.commit_of(id.revision);
  SnapshotBuilder cached(cache, nullptr, id.revision, commit);
  const std::string lacking = cached.gather(wanted);
  const bool usable = lacking.empty();
  if (usable && (cached.undecided().empty() || settings.offline)) return cached.snapshot();
  if (settings.offline) {
    fail_input(
        "{} of {}@{} is not in the cache ({}), and HF_HUB_OFFLINE is set; unset it to download the model",
        lacking, id.repo, id.revision, settings.cache.string());
  }

  RemoteRepo remote(id.repo, settings, files, reporter,
                    usable ? RemoteRepo::Need::optional : RemoteRepo::Need::required);
  try {
    return complete_from_hub(id, commit, wanted, cache, remote);
  } catch (const DownloadStopped&) {
    throw;
  } catch (const Error& error) {
    if (usable) {
      reporter.warn(fmt::format("using the cached {} without checking whether it also has {}: {}", id.repo,
                                comma_list(cached.undecided()), error.what()));
      return cached.snapshot();
    }
    const bool history_rewritten =
        dynamic_cast<const MissingRevision*>(&error) != nullptr && !commit.empty() && commit != id.revision;
    if (!history_rewritten) throw;
  }
  return complete_from_hub(id, "", wanted, cache, remote);
}

}  // namespace shoal
