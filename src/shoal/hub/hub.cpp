#include "shoal/hub/hub.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "shoal/base/wording.h"
#include "shoal/formats/model_weights.h"
#include "shoal/hub/remote_repo.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {
namespace {

// Gathers the files that make up a model at one commit.
// Works from the cache alone, or with a `remote` to fill its gaps. A file is absent only on the Hub's word: a
// 404 with EntryNotFound and a commit, or a list of the commit's files.
class SnapshotBuilder {
 public:
  // `commit` is empty if the revision's is not known.
  SnapshotBuilder(RepoCache& cache, RemoteRepo* remote, std::string revision, std::string commit)
      : cache_(cache),
        remote_(remote),
        revision_(std::move(revision)),
        commit_(std::move(commit)),
        listing_(commit_.empty() ? std::nullopt : cache_.listing(commit_)) {}

  // Returns what is lacking for the snapshot to be of use, or "". Throws Error if the remote neither gives a
  // file nor vouches for its absence.
  std::string gather(HubFiles wanted) {
    std::string lacking = gather_files(wanted);
    return lacking.empty() ? first_missing_ : lacking;
  }

  // The files that the cache neither has nor knows for certain to be absent.
  const std::vector<std::string>& undecided() const { return undecided_; }
  // The first of those that many models have and that nothing says is absent, or "".
  const std::string& first_unasked() const { return first_unasked_; }

  HubSnapshot snapshot() const { return {cache_.snapshot(commit_), commit_}; }

 private:
  // Other tools fill the cache without asking for the rare files.
  enum class Kind : uint8_t { usual, rare };

  // The files that a snapshot cannot do without come last, so that one whose download broke off is not
  // usable.
  std::string gather_files(HubFiles wanted) {
    const bool model = obtain("config.json");
    const bool adapter = obtain("adapter_config.json", model ? Kind::rare : Kind::usual);
    obtain("generation_config.json", model ? Kind::usual : Kind::rare);
    if (adapter) obtain("base_quantization.json", Kind::rare);
    if (wanted == HubFiles::config) return model || adapter ? "" : "config.json";
    // An adapter may leave the tokenizer to its base, and a tokenizer may come without a model.
    const bool tokenizer = gather_tokenizer();
    if (wanted == HubFiles::tokenizer) return tokenizer || adapter ? "" : "tokenizer.json";
    if (!model && !adapter) return "config.json";
    if (adapter) obtain("base_fingerprint.json", Kind::rare);
    if (adapter && obtain("adapter_model.safetensors")) return "";
    if (!model) return "adapter_model.safetensors";
    // Weights may come without a tokenizer too, but only the Hub can say that they do.
    const bool tokenizer_unasked = !tokenizer && remote_ == nullptr &&
                                   std::ranges::count(undecided_, "tokenizer.json") > 0 &&
                                   cache_.absence(commit_, "tokenizer.json") == RepoCache::Absence::unknown;
    return tokenizer_unasked ? "tokenizer.json" : gather_weights(wanted);
  }

  bool gather_tokenizer() {
    obtain("tokenizer_config.json");
    obtain("chat_template.jinja");
    for (const char* name :
         {"special_tokens_map.json", "added_tokens.json", "chat_template.json", "chat_options.json"})
      obtain(name, Kind::rare);
    gather_named_templates();
    return obtain("tokenizer.json") || (obtain("vocab.json") && obtain("merges.txt"));
  }

  void gather_named_templates() {
    const Path folder = "additional_chat_templates";
    list_files();
    if (!listing_) {
      obtain(folder / "tool_use.jinja", Kind::rare);  // the one that is chosen without being named
      return;
    }
    for (const std::string& name : *listing_) {
      const Path file = Path(name).filename();
      if (file.extension() == ".jinja" && is_plain_file_name(file.string()) &&
          name == (folder / file).string())
        obtain(name);
    }
  }

  std::string gather_weights(HubFiles wanted) {
    if (wanted == HubFiles::outline) {
      if (!path_exists(snapshot().folder / kWeightsFile)) obtain(std::string(kShardIndexFile), Kind::rare);
      return "";
    }
    if (obtain(std::string(kWeightsFile), Kind::rare)) return "";
    if (!obtain(std::string(kShardIndexFile))) return std::string(kWeightsFile);
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : read_shard_index(snapshot().folder / kShardIndexFile))
      shards.insert(shard);
    for (const std::string& shard : shards) {
      if (!obtain(shard)) return shard;
    }
    return "";
  }

  bool obtain(const std::string& name, Kind kind = Kind::usual) {
    using Absence = RepoCache::Absence;
    const bool known = !commit_.empty();
    const Path file = snapshot().folder / name;
    if (known && path_exists(file)) return true;
    std::error_code ignored;
    const bool exists =
        known && (std::filesystem::is_symlink(file, ignored) || (listing_ && listing_->contains(name)));
    const Absence absence = cache_.absence(commit_, name);
    if (!exists && (listing_ || absence == Absence::certain)) return false;
    if (remote_ != nullptr) return download(name);

    if (exists && first_missing_.empty()) first_missing_ = name;
    if (kind == Kind::usual && absence == Absence::unknown && first_unasked_.empty()) first_unasked_ = name;
    undecided_.push_back(name);
    return false;
  }

  bool download(const std::string& name) {
    const RemoteRepo::Answer answer = remote_->ask(commit_.empty() ? revision_ : commit_, name);
    if (answer.file && commit_.empty()) {
      commit_ = answer.file->commit;
      cache_.record_commit(revision_, commit_);
    }
    if (!answer.absent_from.empty()) {
      cache_.record_absent(answer.absent_from, name);
    } else if (!answer.file) {
      bare_404s_.push_back(name);
    }
    account_for_bare_404s();
    if (!answer.file) return false;
    cache_.add_file(commit_, name, answer.file->hash,
                    [&](const Path& partial) { remote_->download(*answer.file, partial); });
    return true;
  }

  void list_files() {
    if (listing_ || remote_ == nullptr || commit_.empty() || std::exchange(listing_asked_, true)) return;
    listing_ = remote_->list_files(commit_);
    if (listing_) cache_.record_listing(commit_, *listing_);
  }

  // Until a file is found, the repository itself may be what is missing.
  void account_for_bare_404s() {
    if (bare_404s_.empty() || commit_.empty()) return;
    list_files();
    for (const std::string& name : std::exchange(bare_404s_, {})) {
      if (!listing_ || listing_->contains(name)) remote_->fail_bare_404(name, listing_.has_value());
    }
  }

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

HubSnapshot complete_from_hub(const HubId& id, const std::string& commit, HubFiles wanted, RepoCache& cache,
                              RemoteRepo& remote) {
  SnapshotBuilder builder(cache, &remote, id.revision, commit);
  const std::string lacking = builder.gather(wanted);
  HubSnapshot snapshot = builder.snapshot();
  if (snapshot.commit.empty() || list_folder(snapshot.folder).empty()) {
    fail_input(
        "{}@{} was not found on the Hub, or has no {}; check the name. For a GGUF file, name its type, as in "
        "{}:Q4_K_M",
        id.repo, id.revision, lacking, id.repo);
  }
  if (lacking.ends_with("model.safetensors")) {
    fail_input(
        "{0} has no {1}, and shoal does not read pytorch_model.bin; convert that with transformers' "
        "save_pretrained. "
        "For a GGUF file, name its type, as in {0}:Q4_K_M",
        id.repo, lacking);
  }
  if (lacking == "config.json")
    fail_input("{0} has no config.json. For a GGUF file, name its type, as in {0}:Q4_K_M", id.repo);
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

  // The cache can do without the Hub only if no file that models often have is still to be asked for.
  const bool suffices = usable && cached.first_unasked().empty();
  RemoteRepo remote(id.repo, settings, files, reporter,
                    suffices ? RemoteRepo::Need::optional : RemoteRepo::Need::required);
  try {
    return complete_from_hub(id, commit, wanted, cache, remote);
  } catch (const DownloadStopped&) {
    throw;
  } catch (const Error& error) {
    if (suffices && !remote.has_shown_a_file() &&
        SnapshotBuilder(cache, nullptr, id.revision, commit).gather(wanted).empty()) {
      reporter.warn(fmt::format("using the cached {} without checking whether it also has {}: {}", id.repo,
                                comma_list(cached.undecided()), error.what()));
      return cached.snapshot();
    }
    if (usable && !suffices) {
      fail("the cached {} may lack its {}; to use it as it is, set HF_HUB_OFFLINE=1\n{}", id.repo,
           cached.first_unasked(), error.what());
    }
    const bool history_rewritten =
        dynamic_cast<const MissingRevision*>(&error) != nullptr && !commit.empty() && commit != id.revision;
    if (!history_rewritten) throw;
  }
  return complete_from_hub(id, "", wanted, cache, remote);
}

}  // namespace shoal
