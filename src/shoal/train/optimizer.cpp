#include "shoal/train/optimizer.h"

#include "shoal/base/error.h"
#include "shoal/base/hash.h"

namespace shoal {
namespace {

struct SlotPart {
  std::string_view prefix;
  Tensor op::AdamWSlot::* member;
};

constexpr std::array<SlotPart, 3> kSlotParts = {{{kModelPrefix, &op::AdamWSlot::master},
                                                 {"optimizer/mean/", &op::AdamWSlot::mean},
                                                 {"optimizer/variance/", &op::AdamWSlot::variance}}};
constexpr const char* kUpdatesName = "optimizer/updates";

std::vector<TensorPiece> held_pieces(Backend& backend, const Holding& holding, const Tensor& tensor) {
  if (!holding.is_owner) return {};
  return pieces_of_region(holding.parameter->shape, holding.held, backend.download(tensor));
}

}  // namespace

std::vector<TensorSpec> training_state_specs(const std::deque<Parameter>& trained, Placement placement) {
  std::vector<TensorSpec> specs = {{kUpdatesName, DType::i32, {1}}};
  for (const Parameter& parameter : trained) {
    for (const SlotPart& part : kSlotParts)
      specs.push_back(
          {std::string(part.prefix) + parameter.name, master_type(parameter, placement), parameter.shape});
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
  for (const Holding& holding : shard.holdings().parameters) {
    const Parameter& parameter = *holding.parameter;
    if (!parameter.trains()) continue;
    const Tensor& master = parameter.master;
    holdings_.push_back(&holding);
    update_.slots.push_back(
        {.master = master,
         .grad = parameter.held.accumulator(),
         .mean = backend.zeros(master.dtype(), master.shape()),
         .variance = backend.zeros(master.dtype(), master.shape()),
         .rounded = parameter.held.value.dtype() == master.dtype() ? Tensor{} : parameter.held.value,
         .weight_decay = parameter.shape.size() > 1 ? static_cast<float>(settings.weight_decay) : 0,
         .noise = {checksum(parameter.name, ~settings.seed), parameter.part()}});
  }
}

Tensor Optimizer::step(const Tensor& learning_rate) {
  Backend& backend = shard_.backend();
  op::GradNorm measure{.norm = backend.empty(DType::f32, {1}), .group = shard_.everyone()};
  for (size_t i = 0; i < holdings_.size(); ++i) {
    if (holdings_[i]->is_owner) measure.grads.push_back(update_.slots[i].grad);
  }
  backend.run(measure);
  update_.learning_rate = learning_rate;
  update_.grad_norm = measure.norm;
  backend.run(update_);
  return measure.norm;
}

NamedPieces Optimizer::state() const {
  NamedPieces pieces = {{kUpdatesName, state(kUpdatesName)}};
  for (size_t i = 0; i < holdings_.size(); ++i) {
    for (const SlotPart& part : kSlotParts) {
      pieces[std::string(part.prefix) + holdings_[i]->parameter->name] =
          held_pieces(shard_.backend(), *holdings_[i], update_.slots[i].*part.member);
    }
  }
  std::erase_if(pieces, [](const auto& entry) { return entry.second.empty(); });
  return pieces;
}

std::vector<TensorPiece> Optimizer::state(const std::string& name) const {
  if (name == kUpdatesName && shard_.everyone().index() == 0)
    return {{{1}, {0}, shard_.backend().download(update_.updates)}};
  for (const SlotPart& part : kSlotParts) {
    for (size_t i = 0; name.starts_with(part.prefix) && i < holdings_.size(); ++i) {
      if (std::string_view(name).substr(part.prefix.size()) == holdings_[i]->parameter->name)
        return held_pieces(shard_.backend(), *holdings_[i], update_.slots[i].*part.member);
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
  for (size_t i = 0; i < holdings_.size(); ++i) {
    for (const SlotPart& part : std::span(kSlotParts).subspan(1))
      load(std::string(part.prefix) + holdings_[i]->parameter->name, holdings_[i]->held,
           update_.slots[i].*part.member);
  }
}

}  // namespace shoal
