#include "shoal/runtime/weight_transfer.h"

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/hash.h"
#include "shoal/cluster/blob_cache.h"
#include "shoal/formats/safetensors.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/nn/quantization.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// What a request for a tensor's region asks for. A slice is of the region that was last asked about.
enum class WeightWish : uint8_t { places, values, label, label_or_span, slice };

constexpr size_t kSliceBytes = 1 << 20;

struct WeightLabel {
  DType dtype = DType::f32;
  Shape shape;
  std::string hash;                      // empty for the optimiser's state, which is not worth keeping
  std::optional<cluster::HubSpan> span;  // in place of the hash, if the leader does not have the bytes
};

// A piece, by where the leader has it.
struct FiledPiece {
  Path file;
  uint64_t offset = 0;
  uint64_t mark = 0;  // tells it from what another machine may have under the same path
  DType dtype = DType::f32;
  Shape shape, offsets;
};

uint64_t mark_of(std::string_view bytes) { return checksum(bytes.substr(0, 4096)); }

bool touches(const TensorPiece& piece, const Region& region) {
  for (size_t d = 0; d < region.size(); ++d) {
    const auto meets = [&](Range run) {
      return run.first < piece.offsets[d] + piece.values.shape[d] && run.end() > piece.offsets[d];
    };
    if (std::ranges::none_of(region[d], meets)) return false;
  }
  return true;
}

// None unless all of the region is in files.
std::vector<FiledPiece> filed_pieces(const JobWeights& weights, const std::string& name,
                                     const Region& region) {
  const auto found = weights.stored->find(name);
  if (found == weights.stored->end()) return {};
  std::vector<FiledPiece> filed;
  for (const TensorPiece& piece : found->second) {
    if (!touches(piece, region)) continue;
    const HostTensor& values = piece.values;
    const std::optional<FilePlace> place = place_in_file(values);
    if (!place) return {};
    filed.push_back(
        {place->file, place->offset, mark_of(values.bytes), values.dtype, values.shape, piece.offsets});
    release_pages(values);
  }
  return filed;
}

std::optional<WeightLabel> label_on_hub(const JobWeights& weights, const std::string& name,
                                        const Region& region) {
  const auto found = weights.stored->find(name);
  if (found == weights.stored->end() || found->second.size() != 1) return std::nullopt;
  const HostTensor& values = found->second.front().values;
  std::optional<cluster::HubSpan> span = cluster::span_on_hub(values);
  if (!span || region != whole_region(values.shape)) return std::nullopt;
  return WeightLabel{values.dtype, values.shape, "", std::move(span)};
}

// Blocks are sent as they are.
WeightReader rounding_reader(WeightReader read, const TravelTypes& types) {
  if (types.empty()) return read;
  // Each rank is served by a thread of its own.
  const std::shared_ptr<Backend> backend = make_cpu_backend(1);
  return [read = std::move(read), &types, backend](const std::string& name, const Region& region) {
    std::optional<HostTensor> values = read(name, region);
    if (values && types.contains(name) && !has_blocks(values->dtype))
      values = rounded_on_host(*backend, *values, types.at(name));
    return values;
  };
}

class CachingReader {
 public:
  CachingReader(std::shared_ptr<Links> links, const cluster::BlobCache& cache, cluster::HubFetcher& hub,
                Reporter& reporter)
      : links_(std::move(links)), cache_(cache), hub_(hub), reporter_(reporter) {}

  std::optional<HostTensor> operator()(const std::string& name, const Region& region) {
    for (const WeightWish wish : {WeightWish::label_or_span, WeightWish::label}) {
      const auto label = unpack<std::optional<WeightLabel>>(ask(pack(wish, name, region)));
      if (!label) return std::nullopt;
      const uint64_t size = byte_size_of(label->dtype, label->shape);
      const std::optional<HostTensor> file =
          label->span ? from_hub(*label->span) : from_leader(label->hash, size);
      if (file && file->bytes.size() == size)
        return HostTensor{label->dtype, label->shape, file->bytes, file->owner};
    }
    fail("the leading machine did not send {}", name);
  }

 private:
  Message ask(Message request) const {
    links_->send(0, Channel::weights, std::move(request));
    return links_->receive(0, Channel::weights);
  }

  HostTensor from_leader(const std::string& hash, uint64_t size) const {
    const auto fetch = [&](uint64_t offset) { return ask(pack(WeightWish::slice, offset)); };
    return hash.empty() ? cache_.spool(size, fetch) : cache_.get(hash, size, fetch);
  }

  std::optional<HostTensor> from_hub(const cluster::HubSpan& span) {
    if (has_hub_failed_) return hub_.at_hand(span);
    try {
      return hub_.get(span);
    } catch (const Error& error) {
      links_->check();
      reporter_.info(fmt::format("Fetching through the leading machine: {}", error.what()));
      has_hub_failed_ = true;
      return std::nullopt;
    }
  }

  std::shared_ptr<Links> links_;
  const cluster::BlobCache& cache_;
  cluster::HubFetcher& hub_;
  Reporter& reporter_;
  bool has_hub_failed_ = false;
};

class RemoteReader {
 public:
  RemoteReader(std::shared_ptr<Links> links, bool maps_files)
      : links_(std::move(links)), maps_files_(maps_files) {}

  std::optional<HostTensor> operator()(const std::string& name, const Region& region) {
    if (maps_files_) {
      const std::vector<TensorPiece> pieces =
          mapped(unpack<std::vector<FiledPiece>>(ask(name, region, WeightWish::places)));
      if (!pieces.empty()) return read_mapped_region(pieces, region);
    }
    return unpack<std::optional<HostTensor>>(ask(name, region, WeightWish::values));
  }

 private:
  Message ask(const std::string& name, const Region& region, WeightWish wish) const {
    links_->send(0, Channel::weights, pack(wish, name, region));
    return links_->receive(0, Channel::weights);
  }

  std::vector<TensorPiece> mapped(const std::vector<FiledPiece>& filed) {
    std::vector<TensorPiece> pieces;
    for (const FiledPiece& piece : filed) {
      if (!path_exists(piece.file)) return {};
      if (!files_.contains(piece.file)) files_[piece.file] = map_bytes(piece.file);
      const HostTensor& file = files_[piece.file];
      const size_t size = byte_size_of(piece.dtype, piece.shape);
      const std::string_view bytes = file.bytes.substr(std::min(piece.offset, file.bytes.size()), size);
      if (bytes.size() != size || mark_of(bytes) != piece.mark) return {};
      pieces.push_back({{}, piece.offsets, {piece.dtype, piece.shape, bytes, file.owner}});
    }
    return pieces;
  }

  std::shared_ptr<Links> links_;
  bool maps_files_;
  std::map<Path, HostTensor> files_;
};

}  // namespace

TravelTypes travel_types(const Model& model, Placement base) {
  TravelTypes types;
  for (const Parameter& parameter : model.parameters().base) {
    const std::optional<DType> type = quantized_type(parameter, DType::f32, base);
    if (type && !parameter.is_replaced && parameter.role != Parameter::Role::transposed)
      types[parameter.name] = *type;
  }
  return types;
}

void serve_weights(Links& links, int rank, const JobWeights& weights, const TravelTypes& types) {
  const WeightReader read = rounding_reader(weights.reader(), types);
  std::optional<HostTensor> values;
  for (Message request; !(request = links.receive(rank, Channel::weights)).empty();) {
    WireReader wire(request);
    const auto wish = next_value<WeightWish>(wire);
    if (wish == WeightWish::slice) {
      const HostTensor slice{.bytes = values.value().bytes.substr(next_value<uint64_t>(wire), kSliceBytes),
                             .owner = values->owner};
      links.send(rank, Channel::weights, Message(slice.bytes));
      release_pages(slice);
      continue;
    }
    const auto name = next_value<std::string>(wire);
    const auto region = next_value<Region>(wire);
    if (wish == WeightWish::places) {
      links.send(rank, Channel::weights, pack(filed_pieces(weights, name, region)));
      continue;
    }
    values.reset();
    std::optional<WeightLabel> label =
        wish == WeightWish::label_or_span ? label_on_hub(weights, name, region) : std::nullopt;
    if (!label) values = read(name, region);
    if (wish == WeightWish::values) {
      links.send(rank, Channel::weights, pack(values));
      if (values) release_pages(*values);
      continue;
    }
    if (values)
      label = {values->dtype, values->shape, name.starts_with("optimizer/") ? "" : cluster::hash_of(*values)};
    links.send(rank, Channel::weights, pack(label));
  }
}

WeightReader remote_reader(std::shared_ptr<Links> links, bool maps_files) {
  return RemoteReader(std::move(links), maps_files);
}

WeightReader caching_reader(std::shared_ptr<Links> links, const cluster::BlobCache& cache,
                            cluster::HubFetcher& hub, Reporter& reporter) {
  return CachingReader(std::move(links), cache, hub, reporter);
}

void end_weight_requests(Links& links) { links.send(0, Channel::weights, ""); }

}  // namespace shoal
