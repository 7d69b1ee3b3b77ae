#include "shoal/backends/xla/stacks.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

using Tensors = std::vector<Tensor>;

bool is_stack_of(const Stack& stack, const Tensors& tensors) {
  return std::ranges::equal(stack.layers, tensors,
                            [](const std::weak_ptr<Slot>& layer, const Tensor& tensor) {
                              return layer.lock() == (tensor ? slot_of(tensor) : nullptr);
                            });
}

Shape stacked_dims(int64_t count, Shape dims) {
  dims.insert(dims.begin(), count);
  return dims;
}

Spec stacked_spec(const DeviceMesh& mesh, Spec spec, const Shape& dims) {
  for (Axes& axes : spec) std::erase(axes, Axis::expert);
  spec.insert(spec.begin(), {Axis::expert});
  return mesh.fitted(spec, dims);
}

// By way of the host, which happens once and needs no second copy on the devices.
void move_values(Executor& executor, const Tensors& tensors, Slot& whole) {
  const auto bytes = std::make_shared<std::string>();
  for (size_t i = 0; i < tensors.size() && !executor.is_rehearsal(); ++i) {
    if (!tensors[i]) continue;
    const HostTensor values = executor.read(*slot_of(tensors[i]));
    bytes->resize(values.bytes.size() * tensors.size());
    std::memcpy(bytes->data() + i * values.bytes.size(), values.bytes.data(), values.bytes.size());
    whole.host = {values.dtype, whole.form.type.dims, *bytes, bytes};
  }
  executor.make_resident(whole);
}

// Absent if all are; otherwise those that are absent count as zeros.
Tensor stacked(Executor& executor, const Tensors& tensors) {
  const auto first = std::ranges::find_if(tensors, &Tensor::operator bool);
  if (first == tensors.end()) return {};
  if (const std::shared_ptr<Stack>& known = slot_of(*first)->stack; known && is_stack_of(*known, tensors)) {
    known->copy.reset();
    return known->whole;
  }

  bool is_zero = true;
  for (const Tensor& tensor : tensors) {
    if (!tensor) continue;
    if (tensor.shape() != first->shape() || tensor.dtype() != first->dtype())
      fail_input("on XLA, a layer's experts and their adapters must all have one shape and type");
    take_apart(executor, *slot_of(tensor));
    executor.settle(*slot_of(tensor));
    is_zero = is_zero && slot_of(tensor)->is_zero();
  }
  const int64_t count = std::ssize(tensors);
  const auto stack =
      std::make_shared<Stack>(make_tensor(first->dtype(), stacked_dims(count, first->shape())));
  Slot& whole = *slot_of(stack->whole);
  whole.form.type.dims = stacked_dims(count, slot_of(*first)->form.type.dims);
  whole.spec = stacked_spec(executor.target().mesh, slot_of(*first)->spec, whole.form.type.dims);
  if (!is_zero) move_values(executor, tensors, whole);
  stack->layers.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    if (!tensors[i]) continue;
    Slot& layer = *slot_of(tensors[i]);
    layer = {.form = layer.form, .spec = layer.spec, .stack = stack, .layer = i};
    stack->layers[i] = slot_of(tensors[i]);
  }
  return stack->whole;
}

template <class Item>
Tensor stacked(Executor& executor, const std::vector<Item>& items, Tensor Item::* field) {
  Tensors tensors;
  tensors.reserve(items.size());
  for (const Item& item : items) tensors.push_back(item.*field);
  return stacked(executor, tensors);
}

op::Lora stacked_adapter(Executor& executor, const std::vector<op::LinearWeights>& groups, size_t index) {
  std::vector<op::Lora> adapters;
  std::optional<float> scale;
  for (const op::LinearWeights& group : groups) {
    const op::Lora& lora =
        adapters.emplace_back(index < group.adapters.size() ? group.adapters[index] : op::Lora{});
    if (lora.a && std::exchange(scale, lora.scale).value_or(lora.scale) != lora.scale)
      fail_input("on XLA, an adapter must have one scale for all of a layer's experts");
  }
  return {stacked(executor, adapters, &op::Lora::a), stacked(executor, adapters, &op::Lora::b),
          scale.value_or(1)};
}

op::LinearWeights stacked_weights(Executor& executor, const std::vector<op::LinearWeights>& groups) {
  op::LinearWeights weights{stacked(executor, groups, &op::LinearWeights::weight),
                            stacked(executor, groups, &op::LinearWeights::bias), groups.front().transposed};
  size_t adapters = 0;
  for (const op::LinearWeights& group : groups) adapters = std::max(adapters, group.adapters.size());
  for (size_t i = 0; i < adapters; ++i) weights.adapters.push_back(stacked_adapter(executor, groups, i));
  return weights;
}

// The items in their order, except that those whose gradients form a stack give way to merge(them).
template <class Item, class GradOf, class Merge>
std::vector<Item> merged_by_stack(const std::vector<Item>& items, const GradOf& grad_of, const Merge& merge) {
  std::vector<Item> merged;
  std::map<const Stack*, std::vector<Item>> families;
  std::vector<const Stack*> order;
  for (const Item& item : items) {
    const Slot& grad = *slot_of(grad_of(item));
    if (!grad.stack) {
      merged.push_back(item);
      continue;
    }
    std::vector<Item>& family = families[grad.stack.get()];
    if (family.empty()) order.push_back(grad.stack.get());
    family.resize(grad.stack->layers.size());
    family[grad.layer] = item;
  }
  for (const Stack* stack : order) merged.push_back(merge(families[stack]));
  return merged;
}

HostTensor layer_of(const HostTensor& whole, int64_t layer) {
  const size_t bytes = whole.bytes.size() / whole.shape.front();
  return {whole.dtype,
          {whole.shape.begin() + 1, whole.shape.end()},
          whole.bytes.substr(layer * bytes, bytes),
          whole.owner};
}

}  // namespace

void use_stacks(Executor& executor, op::Linear& op) {
  if (op.group_offsets) op.groups = {stacked_weights(executor, op.groups)};
}

void use_stacks(Executor& executor, op::LinearBackward& op) {
  if (!op.group_offsets) return;
  op.groups = {stacked_weights(executor, op.groups)};
  using Grads = op::LinearGrads;
  for (const Grads& grads : op.dgroups) {
    if (!grads.weight != !op.dgroups[0].weight)
      fail_input("on XLA, a layer's experts must all train, or none");
  }
  op.dgroups = {{stacked(executor, op.dgroups, &Grads::weight), stacked(executor, op.dgroups, &Grads::bias),
                 stacked(executor, op.dgroups, &Grads::lora_a),
                 stacked(executor, op.dgroups, &Grads::lora_b)}};
}

void use_stacks(Executor& executor, op::GradNorm& op) {
  op.grads =
      merged_by_stack(op.grads, std::identity(), [&](const Tensors& all) { return stacked(executor, all); });
}

void use_stacks(Executor& executor, op::AdamW& op) {
  using Entry = op::AdamWSlot;
  op.slots = merged_by_stack(op.slots, std::mem_fn(&Entry::grad), [&](const std::vector<Entry>& family) {
    Entry whole = *std::ranges::find_if(family, &Tensor::operator bool, &Entry::grad);
    for (const auto field : {&Entry::master, &Entry::grad, &Entry::mean, &Entry::variance, &Entry::rounded})
      whole.*field = stacked(executor, family, field);
    return whole;
  });
}

HostTensor read_layer(Executor& executor, const Slot& layer) {
  Stack& stack = *layer.stack;
  if (!stack.copy) stack.copy = executor.read(*slot_of(stack.whole));
  HostTensor values = layer_of(*stack.copy, layer.layer);
  if (layer.layer + 1 == std::ssize(stack.layers)) stack.copy.reset();
  return values;
}

void take_apart(Executor& executor, const Slot& layer) {
  const std::shared_ptr<Stack> stack = layer.stack;
  if (!stack) return;
  const HostTensor whole = executor.read(*slot_of(stack->whole));
  for (const std::weak_ptr<Slot>& member : stack->layers) {
    const std::shared_ptr<Slot> slot = member.lock();
    if (!slot) continue;
    slot->host = layer_of(whole, slot->layer);
    slot->stack.reset();
  }
}

}  // namespace shoal::xla
