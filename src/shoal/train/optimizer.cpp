#include "shoal/train/optimizer.h"

#include <numeric>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/train/outer_step.h"

namespace shoal {
namespace {

// The last two are the outer step's.
constexpr std::array<std::string_view, 5> kPartPrefixes = {
    kModelPrefix, "optimizer/mean/", "optimizer/variance/", "optimizer/anchor/", "optimizer/momentum/"};
constexpr size_t kInnerParts = 3;
constexpr const char* kUpdatesName = "optimizer/updates";

std::vector<TensorPiece> held_pieces(Backend& backend, const ParameterShard& holding, const Tensor& tensor) {
  return pieces_of_region(holding.parameter->shape, holding.held, backend.download(tensor));
}

}  // namespace

std::vector<TensorSpec> training_state_specs(const std::deque<Parameter>& trained, Placement placement,
                                             bool has_outer_step) {
  std::vector<TensorSpec> specs = {{kUpdatesName, DType::i32, {1}}};
  for (const Parameter& parameter : trained) {
    for (size_t part = 0; part < (has_outer_step ? kPartPrefixes.size() : kInnerParts); ++part) {
      specs.push_back({std::string(kPartPrefixes[part]) + parameter.name,
                       part < kInnerParts ? master_type(parameter, placement) : DType::f32, parameter.shape});
    }
  }
  return specs;
}

Optimizer::Optimizer(ModelShard& shard, const OptimizerSettings& settings)
    : shard_(shard),
      update_{.beta1 = settings.beta1,
              .beta2 = settings.beta2,
              .epsilon = static_cast<float>(settings.epsilon),
              .clip = static_cast<float>(settings.clip),
              .updates = shard.backend().upload_ints({0})} {
  Backend& backend = shard.backend();
  for (const ParameterShard& holding : shard.shards().parameters) {
    const Parameter& parameter = *holding.parameter;
    if (!parameter.trains()) continue;
    const Tensor& master = parameter.master;
    shards_.push_back(&holding);
    update_.slots.push_back(
        {.master = master,
         .grad = parameter.held.accumulator(),
         .mean = backend.zeros(master.dtype(), master.shape()),
         .variance = backend.zeros(master.dtype(), master.shape()),
         .rounded = parameter.held.value.dtype() == master.dtype() ? Tensor{} : parameter.held.value,
         .weight_decay = parameter.shape.size() > 1 ? static_cast<float>(settings.weight_decay) : 0,
         .noise = {checksum(parameter.name, ~settings.seed), parameter.part()}});
    if (!settings.has_outer_step) continue;
    outer_.push_back({backend.empty(DType::f32, master.shape()), backend.zeros(DType::f32, master.shape())});
    backend.run(op::Add{master, {}, outer_.back().anchor});
  }
}

Tensor Optimizer::step(const Tensor& learning_rate) {
  Backend& backend = shard_.backend();
  const bool is_apart = shard_.layout().has_replicas_apart;
  op::GradNorm measure{.norm = backend.empty(DType::f32, {1}),
                       .group = is_apart ? Group() : shard_.everyone()};
  for (size_t i = 0; i < shards_.size(); ++i) {
    if (is_apart || shards_[i]->is_owner) measure.grads.push_back(update_.slots[i].grad);
  }
  backend.run(measure);
  update_.learning_rate = learning_rate;
  update_.grad_norm = measure.norm;
  backend.run(update_);
  return measure.norm;
}

// In messages of a few megabytes, so that neither latency nor memory adds up.
void Optimizer::merge(float strength) {
  constexpr int64_t kValuesAtOnce = 4 << 20;
  for (size_t first = 0, end = 0; first < outer_.size(); first = end) {
    for (int64_t values = 0; end < outer_.size() && values < kValuesAtOnce; ++end)
      values += outer_[end].anchor.size();
    merge_slots(first, end, strength);
  }
}

// Every replica adds up the same rounded deltas in the same order, so their weights agree exactly.
void Optimizer::merge_slots(size_t first, size_t end, float strength) {
  Backend& backend = shard_.backend();
  WireWriter own;
  for (size_t i = first; i < end; ++i)
    put_delta(own, backend.download_floats(outer_[i].anchor),
              backend.download_floats(update_.slots[i].master));
  const std::vector<Message> messages = shard_.rank().group({"data"}).all_gather(own.take());
  std::vector<WireReader> deltas(messages.begin(), messages.end());
  const std::vector<double>& shares = shard_.layout().batch_shares;
  const double all_shares = std::reduce(shares.begin(), shares.end());
  for (size_t i = first; i < end; ++i) {
    std::vector<float> anchor = backend.download_floats(outer_[i].anchor);
    std::vector<float> momentum = backend.download_floats(outer_[i].momentum);
    std::vector<float> mean(anchor.size());
    for (size_t replica = 0; replica < deltas.size(); ++replica)
      add_delta(deltas[replica], static_cast<float>(shares[replica] / all_shares), mean);
    take_outer_step(mean, strength, momentum, anchor);
    const op::AdamWSlot& slot = update_.slots[i];
    outer_[i] = {};
    outer_[i] = {backend.upload_floats(anchor, slot.master.shape()),
                 backend.upload_floats(momentum, slot.master.shape())};
    backend.run(op::Add{outer_[i].anchor, {}, slot.master});
    if (slot.rounded) backend.run(op::Add{slot.master, {}, slot.rounded});
  }
}

std::vector<Tensor> Optimizer::parts_of(size_t slot) const {
  std::vector<Tensor> parts = {update_.slots[slot].master, update_.slots[slot].mean,
                               update_.slots[slot].variance};
  if (!outer_.empty()) parts.insert(parts.end(), {outer_[slot].anchor, outer_[slot].momentum});
  return parts;
}

NamedPieces Optimizer::state_where(bool has_count,
                                   const std::function<bool(const ParameterShard&)>& is_wanted) const {
  NamedPieces pieces;
  if (has_count) pieces[kUpdatesName] = {{{1}, {0}, shard_.backend().download(update_.updates)}};
  for (size_t i = 0; i < shards_.size(); ++i) {
    const std::vector<Tensor> parts = is_wanted(*shards_[i]) ? parts_of(i) : std::vector<Tensor>();
    for (size_t part = 0; part < parts.size(); ++part)
      pieces[std::string(kPartPrefixes[part]) + shards_[i]->parameter->name] =
          held_pieces(shard_.backend(), *shards_[i], parts[part]);
  }
  std::erase_if(pieces, [](const auto& entry) { return entry.second.empty(); });
  return pieces;
}

NamedPieces Optimizer::state() const {
  return state_where(shard_.everyone().index() == 0, &ParameterShard::is_owner);
}

NamedPieces Optimizer::stage_state() const {
  return state_where(shard_.is_first_stage(), [this](const ParameterShard& holding) {
    return shard_.is_first_stage() || !shard_.model().parameters().is_tied(*holding.parameter);
  });
}

std::vector<TensorPiece> Optimizer::state(const std::string& name) const {
  if (name == kUpdatesName && shard_.everyone().index() == 0)
    return {{{1}, {0}, shard_.backend().download(update_.updates)}};
  for (size_t part = 0; part < kPartPrefixes.size(); ++part) {
    for (size_t i = 0; name.starts_with(kPartPrefixes[part]) && i < shards_.size(); ++i) {
      if (shards_[i]->is_owner &&
          std::string_view(name).substr(kPartPrefixes[part].size()) == shards_[i]->parameter->name)
        return held_pieces(shard_.backend(), *shards_[i], parts_of(i).at(part));
    }
  }
  return {};
}

void Optimizer::restore(const WeightReader& saved) {
  const auto load = [&](const std::string& name, const Region& region, Tensor& tensor) {
    const std::optional<HostTensor> values = saved(name, region);
    if (!values) fail_input("the checkpoint lacks {}", name);
    const DType dtype = tensor.dtype();
    tensor = {};  // freed first, so that its memory is used again
    tensor = shard_.backend().upload(*values, dtype);
    release_pages(*values);
  };
  load(kUpdatesName, whole_region({1}), update_.updates);
  for (size_t i = 0; i < shards_.size(); ++i) {
    std::vector<Tensor*> parts = {&update_.slots[i].mean, &update_.slots[i].variance};
    if (!outer_.empty()) parts.insert(parts.end(), {&outer_[i].anchor, &outer_[i].momentum});
    for (size_t part = 0; part < parts.size(); ++part)
      load(std::string(kPartPrefixes[part + 1]) + shards_[i]->parameter->name, shards_[i]->held,
           *parts[part]);
  }
}

}  // namespace shoal
