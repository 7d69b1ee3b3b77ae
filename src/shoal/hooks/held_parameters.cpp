#include "shoal/hooks/held_parameters.h"

#include <algorithm>
#include <set>

#include "shoal/base/wording.h"

namespace shoal {
namespace {

// Whether what it downloads is the tensor's own memory.
bool shares_host_memory(const Backend* backend) { return !backend->compilation(); }

void overwrite(const HostTensor& live, const HostTensor& values) {
  if (live.bytes.data() == values.bytes.data()) return;
  convert_elements(values.bytes.data(), values.dtype, const_cast<char*>(live.bytes.data()), live.dtype,
                   element_count(live.shape));
}

}  // namespace

void HeldParameters::join(const ModelShard& shard) {
  const std::scoped_lock lock(mutex_);
  OfRank& own = ranks_[shard.rank().number] = {&shard.backend()};
  for (const ParameterShard& holding : shard.shards().parameters) {
    const Parameter& parameter = *holding.parameter;
    if (parameter.trains())
      own.held[parameter.name] = {parameter.shape, holding.held, holding.is_owner, &parameter};
  }
}

void HeldParameters::leave(const ModelShard& shard) {
  const std::scoped_lock lock(mutex_);
  OfRank& own = ranks_[shard.rank().number];
  for (auto& [name, held] : own.held) {
    if (shares_host_memory(own.backend)) held.last_value = own.view(Part::value, held);
    held.parameter = nullptr;
  }
  own.backend = nullptr;
}

HostTensor HeldParameters::OfRank::view(Part part, const Held& one) const {
  if (one.parameter != nullptr)
    return backend->download(part == Part::value ? one.parameter->master : one.parameter->held.accumulator());
  if (!one.last_value) fail_input("the run has ended and left its devices; its weights are in its folder");
  return *one.last_value;
}

const HeldParameters::OfRank& HeldParameters::of_rank(int rank) const {
  if (!ranks_.contains(rank)) fail_input("there is no rank {}; the run has {}", rank, ranks_.size());
  return ranks_.at(rank);
}

std::vector<std::string> HeldParameters::names(std::optional<int> rank) const {
  std::set<std::string> all;
  for (int each = rank.value_or(0); rank ? each == *rank : each < ranks(); ++each) {
    for (const auto& [name, held] : of_rank(each).held) all.insert(name);
  }
  return {all.begin(), all.end()};
}

void HeldParameters::check_name(const std::string& name, std::optional<int> rank) const {
  const bool is_known =
      rank ? of_rank(*rank).held.contains(name)
           : std::ranges::any_of(ranks_, [&](const auto& each) { return each.second.held.contains(name); });
  if (is_known) return;
  fail_input("'{}' is not a parameter that trains{}{}", name, rank ? fmt::format(" on rank {}", *rank) : "",
             did_you_mean(name, names(rank)));
}

HostTensor HeldParameters::get(Part part, const std::string& name, std::optional<int> rank) const {
  check_name(name, rank);
  if (rank) return of_rank(*rank).view(part, of_rank(*rank).held.at(name));
  std::vector<TensorPiece> pieces;
  for (const auto& [number, own] : ranks_) {
    const auto found = own.held.find(name);
    if (found == own.held.end() || !found->second.is_owner) continue;
    const Held& held = found->second;
    if (held.region == whole_region(held.whole_shape)) return own.view(part, held);
    std::ranges::move(pieces_of_region(held.whole_shape, held.region, own.view(part, held)),
                      std::back_inserter(pieces));
  }
  return read_region(pieces, whole_region(pieces.at(0).whole_shape));
}

void HeldParameters::set(Part part, const std::string& name, const HostTensor& values) const {
  check_name(name, std::nullopt);
  for (const auto& [number, own] : ranks_) {
    const auto found = own.held.find(name);
    if (found == own.held.end()) continue;
    const Held& held = found->second;
    if (held.parameter == nullptr) fail_input("{} cannot be set, since the run has ended", name);
    if (!shares_host_memory(own.backend)) fail_input("{} can be set only on the cpu device", name);
    if (values.shape != held.whole_shape || values.dtype == DType::i32 || is_quantized(values.dtype) ||
        values.bytes.size() != byte_size_of(values.dtype, values.shape)) {
      fail_input("{} takes floating values of shape {}, not {} {}", name, to_string(held.whole_shape),
                 name_of(values.dtype), to_string(values.shape));
    }
    const HostTensor live = own.view(part, held);
    overwrite(live, read_region(values, held.region));
    if (part == Part::value) overwrite(own.backend->download(held.parameter->held.value), live);
  }
}

}  // namespace shoal
