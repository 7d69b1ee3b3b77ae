#include "shoal/loading/hub_fetcher.h"

#include <cstring>

#include "shoal/formats/safetensors.h"
#include "shoal/hub/repo_cache.h"
#include "shoal/tensor/wire_values.h"

namespace shoal::cluster {
namespace {

std::string full_name(const HubFile& file) {
  return fmt::format("{}@{}/{}", file.repo, file.commit, file.name);
}

std::string full_name(const HubSpan& span) {
  return fmt::format("{} bytes at {} of {}", span.size, span.offset, span.file.hash);
}

void check_span(const HubSpan& span) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 60;
  const auto& [repo, commit, name, hash] = span.file;
  const std::optional<HubId> id = parse_hub_id(repo);
  if (!id || id->repo != repo || !is_sha1(commit) || !is_plain_file_name(name) ||
      !name.ends_with(".safetensors") || !(is_sha1(hash) || is_sha256(hash)) || span.offset > kMostBytes ||
      span.size > kMostBytes)
    fail("'{:.200}' is not a file of weights on the Hub", full_name(span.file));
}

}  // namespace

HubFetcher::HubFetcher(HubSettings settings, Reporter& reporter, RemoteRepo::Need need)
    : settings_(std::move(settings)),
      reporter_(reporter),
      need_(need),
      cache_(real_file_system(), weight_cache_folder()) {}

std::optional<HostTensor> HubFetcher::at_hand(const HubSpan& span) const {
  check_span(span);
  const Path whole = RepoCache(settings_, span.file.repo, real_file_system(), reporter_).blob(span.file.hash);
  if (path_exists(whole)) {
    const HostTensor file = map_bytes(whole);
    if (span.offset + span.size <= file.bytes.size())
      return HostTensor{.bytes = file.bytes.substr(span.offset, span.size), .owner = file.owner};
  }
  const std::optional<HostTensor> kept = cache_.kept_as(full_name(span));
  return kept && kept->bytes.size() == span.size ? kept : std::nullopt;
}

HostTensor HubFetcher::get(const HubSpan& span) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<HostTensor> bytes = at_hand(span)) return *bytes;
  Source& source = source_of(span.file);
  if (source.file.hash != span.file.hash)
    fail("{} has another {} than the job", origin_of(settings_.endpoint), full_name(span.file));
  if (!std::exchange(has_told_, true))
    reporter_.info(fmt::format("Fetching tensors of {} from the Hub", span.file.repo));
  return cache_.keep_as(full_name(span), [&](const auto& append) {
    source.repo.read(source.file, static_cast<int64_t>(span.offset), static_cast<int64_t>(span.size), append);
  });
}

HubHeader HubFetcher::header_of(const HubFile& file) {
  constexpr int64_t kLengthBytes = sizeof(uint64_t);
  constexpr uint64_t kMostHeaderBytes = 100'000'000;
  const std::lock_guard lock(mutex_);
  const std::string name = "the header of " + full_name(file);
  if (const std::optional<HostTensor> kept = cache_.kept_as(name)) return unpack<HubHeader>(kept->bytes);
  auto& [repo, remote] = source_of(file);
  if (remote.size < kLengthBytes) fail("the size of {} is not known", file.name);
  HubHeader header{remote.hash, static_cast<uint64_t>(remote.size)};
  const auto add = [&](std::string_view bytes) { header.bytes += bytes; };
  repo.read(remote, 0, kLengthBytes, add);
  uint64_t length = 0;
  std::memcpy(&length, header.bytes.data(), kLengthBytes);
  if (length > std::min(kMostHeaderBytes, header.file_size - kLengthBytes))
    fail("{} is not a safetensors file", file.name);
  repo.read(remote, kLengthBytes, static_cast<int64_t>(length), add);
  cache_.keep_as(name, [&](const auto& append) { append(pack(header)); });
  return header;
}

HubFetcher::Source& HubFetcher::source_of(const HubFile& file) {
  if (const auto found = sources_.find(full_name(file)); found != sources_.end()) return found->second;
  if (settings_.offline) fail("a part of {} is not in the cache, and HF_HUB_OFFLINE is set", file.repo);
  const auto repo = [&](RemoteRepo::Need need) {
    return RemoteRepo(file.repo, settings_, real_file_system(), reporter_, need);
  };
  std::optional<RemoteFile> remote = repo(need_).ask(file.commit, file.name).file;
  if (!remote) fail("{} has no {}", file.repo, file.name);
  return sources_.emplace(full_name(file), Source{repo(RemoteRepo::Need::required), std::move(*remote)})
      .first->second;
}

}  // namespace shoal::cluster
