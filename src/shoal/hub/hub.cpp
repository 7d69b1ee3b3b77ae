#include "shoal/hub/hub.h"

#include "shoal/base/wording.h"
#include "shoal/hub/remote_repo.h"
#include "shoal/hub/repo_cache.h"
#include "shoal/hub/snapshot_builder.h"

namespace shoal {
namespace {

HubSnapshot complete_from_hub(const HubId& id, const std::string& commit, HubFiles wanted, RepoCache& cache,
                              RemoteRepo& remote) {
  SnapshotBuilder builder(cache, &remote, id.revision, commit);
  const std::string lacking = builder.gather(wanted);
  HubSnapshot snapshot = builder.snapshot();
  if (snapshot.commit.empty() || list_folder(snapshot.folder).empty()) {
    fail_input("{}@{} was not found on the Hub, or has no {}; check the name", id.repo, id.revision, lacking);
  }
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
