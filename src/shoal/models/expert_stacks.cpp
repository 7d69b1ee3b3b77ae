#include "shoal/models/expert_stacks.h"

#include "shoal/models/family.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

HostTensor every_nth_row(const HostTensor& all, int64_t first, int64_t step) {
  std::vector<int64_t> rows;
  for (int64_t row = first; row < all.shape[0]; row += step) rows.push_back(row);
  return picked_rows(all, rows);
}

// Blocks always run along the inputs.
bool is_transposed(const ExpertStack& stack, DType type) { return stack.is_interleaved && !has_blocks(type); }

Shape shape_in_files(const ExpertStack& stack, DType type) {
  Shape shape = stack.shape();
  if (is_transposed(stack, type)) std::swap(shape[1], shape[2]);
  return shape;
}

void unstack_parameters(const ExpertStack& stack, const std::string& name, const Shape& shape,
                        Parameter* LinearSite::* field, NamedTensors& weights) {
  const auto found = weights.find(name);
  if (found == weights.end() || found->second.shape != shape) return;
  const int64_t each = stack.layers_each();
  for (int64_t i = 0; i < std::ssize(stack.layers); ++i) {
    const Parameter& parameter = *(stack.layers[i]->*field);
    const HostTensor expert = part_of_rows(found->second, i / each, stack.experts());
    const auto own = [each, part = i % each,
                      turns = is_transposed(stack, expert.dtype)](const std::vector<HostTensor>& from) {
      return every_nth_row(turns ? transpose_of(from[0]) : from[0], part, each);
    };
    weights[parameter.name] = stack.is_interleaved ? derived(expert.dtype, parameter.shape, {expert}, own)
                                                   : part_of_rows(expert, i % each, each);
  }
  weights.erase(found);
}

HostTensor stacked_parameters(const ExpertStack& stack, Parameter* LinearSite::* field, DType type,
                              const TensorSource& source) {
  const auto bytes = std::make_shared<std::string>();
  std::vector<HostTensor> parts;
  for (const LinearSite* layer : stack.layers) {
    const Parameter& parameter = *(layer->*field);
    parts.push_back(source({parameter.name, type, parameter.shape}).copied_as(type));
    parts.back().shape.resize(2, 1);
    if (std::ssize(parts) < stack.layers_each()) continue;
    const HostTensor expert = stack.all_rows(std::exchange(parts, {}));
    bytes->append((stack.is_interleaved ? transpose_of(expert) : expert).bytes);
  }
  return {type, {}, *bytes, bytes};
}

}  // namespace

HostTensor ExpertStack::own_rows(const HostTensor& all, int64_t part) const {
  return is_interleaved ? every_nth_row(all, part, layers_each()) : part_of_rows(all, part, layers_each());
}

HostTensor ExpertStack::all_rows(const std::vector<HostTensor>& parts) const {
  HostTensor all = joined_rows(parts);
  if (!is_interleaved) return all;
  std::vector<int64_t> rows(all.shape[0]);
  for (int64_t row = 0; row < all.shape[0]; ++row)
    rows[row] = row % layers_each() * parts[0].shape[0] + row / layers_each();
  return picked_rows(all, rows);
}

std::vector<ExpertStack> expert_stacks(const Model& model) {
  const bool is_interleaved = model.config().family->names.interleaves_experts;
  std::vector<ExpertStack> stacks;
  for (const MixtureSite& mixture : model.parameters().mixtures) {
    stacks.push_back({mixture.path + ".down_proj", &mixture, mixture.down, is_interleaved});
    stacks.push_back(
        {mixture.path + (mixture.up.empty() ? ".up_proj" : ".gate_up_proj"), &mixture, {}, is_interleaved});
    for (size_t expert = 0; expert < mixture.gate.size(); ++expert) {
      stacks.back().layers.push_back(mixture.gate[expert]);
      if (!mixture.up.empty()) stacks.back().layers.push_back(mixture.up[expert]);
    }
  }
  return stacks;
}

void unstack(const ExpertStack& stack, NamedTensors& weights) {
  const DType type = weights.contains(stack.name) ? weights.at(stack.name).dtype : DType::f32;
  unstack_parameters(stack, stack.name, shape_in_files(stack, type), &LinearSite::weight, weights);
  if (stack.layers[0]->bias != nullptr)
    unstack_parameters(stack, stack.name + "_bias", {stack.experts(), stack.shape()[1]}, &LinearSite::bias,
                       weights);
}

NamedTensors stacked(const ExpertStack& stack, DType type, const TensorSource& source) {
  const auto of = [&](Parameter* LinearSite::* field, Shape shape) {
    return derived(type, std::move(shape), {}, [=, &source](const std::vector<HostTensor>&) {
      return stacked_parameters(stack, field, type, source);
    });
  };
  NamedTensors tensors = {{stack.name, of(&LinearSite::weight, shape_in_files(stack, type))}};
  if (stack.layers[0]->bias != nullptr)
    tensors[stack.name + "_bias"] = of(&LinearSite::bias, {stack.experts(), stack.shape()[1]});
  return tensors;
}

}  // namespace shoal
