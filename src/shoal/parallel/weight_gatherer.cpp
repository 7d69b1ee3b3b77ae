#include "shoal/parallel/weight_gatherer.h"

namespace shoal {
namespace {

Tensor without_memory(Backend& backend, DType dtype, const Shape& shape) {
  Tensor tensor = backend.empty(dtype, shape);
  backend.release(tensor);
  return tensor;
}

// A quantised matrix's layout is the backend's own, so it is shared out as plain words.
Tensor own_words(Backend& backend, const Tensor& quantized, const Group& group) {
  const op::Patch patch = op::Sharded{.whole = quantized}.patch_of(group.index(), group.size());
  Tensor words = backend.empty(DType::i32, {patch.size()});
  backend.run(op::Exchange{{}, quantized, {patch}, {op::whole_patch(words)}, words});
  return words;
}

}  // namespace

WeightGatherer::Bundle& WeightGatherer::bundle_of(const ParameterShard& holding, int64_t block) {
  const auto [entry, is_new] = units_[block].bundles.try_emplace(holding.gather_axes);
  Bundle& bundle = entry->second;
  if (is_new)
    bundle.weights.group = bundle.gradients.group = rank_.group(holding.gather_axes, Channel::background);
  return bundle;
}

void WeightGatherer::borrow(const ParameterShard& holding, int64_t block) {
  if (holding.gather_axes.empty()) return;
  const Tensor& whole = holding.parameter->var.value;
  bundle_of(holding, block)
      .weights.tensors.push_back(
          {holding.parameter->held.value, whole, is_quantized(whole.dtype()) ? 1 : holding.row_parts});
}

void WeightGatherer::adopt(const ParameterShard& holding, int64_t block) {
  if (holding.gather_axes.empty()) return;
  Bundle& bundle = bundle_of(holding, block);
  Parameter& parameter = *holding.parameter;
  const DType dtype = parameter.held.value.dtype();
  const Shape shape = shape_of(holding.used);
  parameter.var = {without_memory(backend_, dtype, shape)};
  if (is_quantized(dtype)) parameter.held = {own_words(backend_, parameter.held.value, bundle.weights.group)};
  borrow(holding, block);
  if (!parameter.trains()) return;
  parameter.var.grad = std::make_shared<Gradient>(without_memory(backend_, DType::f32, shape));
  bundle.gradients.tensors.push_back(
      {parameter.held.accumulator(), parameter.var.accumulator(), holding.row_parts});
}

void WeightGatherer::prefetch(int64_t block) {
  Unit& unit = units_[block];
  if (unit.gathering) return;
  for (const auto& [axes, bundle] : unit.bundles) {
    for (const op::Sharded& tensor : bundle.weights.tensors) backend_.reacquire(tensor.whole);
    unit.gathering = backend_.start(bundle.weights);
  }
}

void WeightGatherer::need(int64_t block) {
  prefetch(block);
  if (const std::optional<Backend::Ticket> ticket = units_[block].gathering) backend_.finish(*ticket);
}

void WeightGatherer::drop(int64_t block) {
  Unit& unit = units_[block];
  if (!std::exchange(unit.gathering, std::nullopt)) return;
  for (const auto& [axes, bundle] : unit.bundles) {
    for (const op::Sharded& tensor : bundle.weights.tensors) backend_.release(tensor.whole);
  }
}

void WeightGatherer::open_gradients(int64_t block) {
  if (scattered_block_ == block) finish_scattering();
  for (const auto& [axes, bundle] : units_[block].bundles) {
    for (const op::Sharded& tensor : bundle.gradients.tensors) {
      backend_.reacquire(tensor.whole);
      backend_.run(op::Fill{.y = tensor.whole});
    }
  }
}

void WeightGatherer::scatter_gradients(int64_t block) {
  finish_scattering();
  for (const auto& [axes, bundle] : units_[block].bundles) {
    if (bundle.gradients.tensors.empty()) continue;
    scattering_ = backend_.start(bundle.gradients);
    scattered_block_ = block;
  }
}

void WeightGatherer::finish_scattering() {
  if (!scattered_block_) return;
  backend_.finish(scattering_);
  for (const auto& [axes, bundle] : units_[*scattered_block_].bundles) {
    for (const op::Sharded& tensor : bundle.gradients.tensors) backend_.release(tensor.whole);
  }
  scattered_block_.reset();
}

}  // namespace shoal
