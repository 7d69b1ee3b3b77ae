#include "shoal/hub/snapshot_builder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "shoal/formats/model_weights.h"

namespace shoal {

SnapshotBuilder::SnapshotBuilder(RepoCache& cache, RemoteRepo* remote, std::string revision,
                                 std::string commit)
    : cache_(cache),
      remote_(remote),
      revision_(std::move(revision)),
      commit_(std::move(commit)),
      listing_(commit_.empty() ? std::nullopt : cache_.listing(commit_)) {}

std::string SnapshotBuilder::gather(HubFiles wanted) {
  std::string lacking = gather_files(wanted);
  return lacking.empty() ? first_missing_ : lacking;
}

// The files that a snapshot cannot do without come last, so that one whose download broke off is not usable.
std::string SnapshotBuilder::gather_files(HubFiles wanted) {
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

bool SnapshotBuilder::gather_tokenizer() {
  obtain("tokenizer_config.json");
  obtain("chat_template.jinja");
  for (const char* name :
       {"special_tokens_map.json", "added_tokens.json", "chat_template.json", "chat_options.json"})
    obtain(name, Kind::rare);
  gather_named_templates();
  return obtain("tokenizer.json") || (obtain("vocab.json") && obtain("merges.txt"));
}

void SnapshotBuilder::gather_named_templates() {
  const Path folder = "additional_chat_templates";
  list_files();
  if (!listing_) {
    obtain(folder / "tool_use.jinja", Kind::rare);  // the one that is chosen without being named
    return;
  }
  for (const std::string& name : *listing_) {
    const Path file = Path(name).filename();
    if (file.extension() == ".jinja" && is_plain_file_name(file.string()) && name == (folder / file).string())
      obtain(name);
  }
}

std::string SnapshotBuilder::gather_weights(HubFiles wanted) {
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

bool SnapshotBuilder::obtain(const std::string& name, Kind kind) {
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

bool SnapshotBuilder::download(const std::string& name) {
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

void SnapshotBuilder::list_files() {
  if (listing_ || remote_ == nullptr || commit_.empty() || std::exchange(listing_asked_, true)) return;
  listing_ = remote_->list_files(commit_);
  if (listing_) cache_.record_listing(commit_, *listing_);
}

// Until a file is found, the repository itself may be what is missing.
void SnapshotBuilder::account_for_bare_404s() {
  if (bare_404s_.empty() || commit_.empty()) return;
  list_files();
  for (const std::string& name : std::exchange(bare_404s_, {})) {
    if (!listing_ || listing_->contains(name)) remote_->fail_bare_404(name, listing_.has_value());
  }
}

}  // namespace shoal
