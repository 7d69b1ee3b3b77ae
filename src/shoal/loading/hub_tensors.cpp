#include "shoal/loading/hub_tensors.h"

#include <sys/mman.h>

#include "shoal/formats/model_weights.h"

namespace shoal::cluster {
namespace {

// The deleter of the addresses that stand in for a file, by which its tensors are recognised.
struct HubStandIn {
  HubFile file;
  uint64_t size = 0;
  std::shared_ptr<HubFetcher> fetcher;

  void operator()(void* start) const { ::munmap(start, size); }
};

StoredTensors open_hub_file(HubFile file, const std::shared_ptr<HubFetcher>& fetcher) {
  const HubHeader header = fetcher->header_of(file);
  file.hash = header.file_hash;
  void* start =
      ::mmap(nullptr, header.file_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail("there is no address space for {}", file.name);
  const std::shared_ptr<void> owner(start, HubStandIn{file, header.file_size, fetcher});
  if (::mprotect(start, header.bytes.size(), PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  std::ranges::copy(header.bytes, static_cast<char*>(start));
  StoredTensors stored = parse_safetensors({static_cast<const char*>(start), header.file_size},
                                           fmt::format("{} of {}", file.name, file.repo));
  ::mprotect(start, header.bytes.size(), PROT_NONE);
  stored.set_owner(owner);
  return stored;
}

}  // namespace

StoredTensors open_hub_tensors(const std::string& repo, const HubSnapshot& snapshot,
                               const HubSettings& settings, Reporter& reporter) {
  std::shared_ptr<HubFetcher> fetcher;
  const auto open = [&](const std::string& name) {
    if (path_exists(snapshot.folder / name)) return read_safetensors(snapshot.folder / name);
    if (!fetcher) fetcher = std::make_shared<HubFetcher>(settings, reporter, RemoteRepo::Need::required);
    return open_hub_file({repo, snapshot.commit, name}, fetcher);
  };
  const Path index = snapshot.folder / kShardIndexFile;
  const bool is_sharded = path_exists(index) && !path_exists(snapshot.folder / kWeightsFile);
  return is_sharded ? read_shards(index, open) : open(std::string(kWeightsFile));
}

std::optional<HubSpan> span_on_hub(const HostTensor& tensor) {
  const auto* stand_in = std::get_deleter<HubStandIn>(tensor.owner);
  if (stand_in == nullptr) return std::nullopt;
  const auto offset = tensor.bytes.data() - static_cast<const char*>(tensor.owner.get());
  return HubSpan{stand_in->file, static_cast<uint64_t>(offset), tensor.bytes.size()};
}

bool has_tensors_on_hub(const NamedTensors& tensors) {
  return std::ranges::any_of(
      tensors, [](const auto& entry) { return span_on_hub(stored_parts(entry.second).front()).has_value(); });
}

HostTensor fetched(const HostTensor& tensor) {
  if (tensor.derivation) return computed(tensor, fetched);
  const std::optional<HubSpan> span = span_on_hub(tensor);
  if (!span) return tensor;
  const HostTensor file = std::get_deleter<HubStandIn>(tensor.owner)->fetcher->get(*span);
  return {tensor.dtype, tensor.shape, file.bytes, file.owner};
}

bool have_equal_bytes(const HostTensor& one, const HostTensor& other) {
  if (!span_on_hub(one) && !span_on_hub(other)) return one.bytes == other.bytes;
  const auto start_of = [](const HostTensor& tensor) {
    return fetched({.bytes = tensor.bytes.substr(0, 4096), .owner = tensor.owner});
  };
  return one.bytes.size() == other.bytes.size() && start_of(one).bytes == start_of(other).bytes;
}

}  // namespace shoal::cluster
