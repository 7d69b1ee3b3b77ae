#include "shoal/backends/xla/recording.h"

namespace shoal::xla {
namespace {

template <class Item>
void append_list(std::string& key, const std::vector<Item>& items) {
  key += static_cast<char>(items.size());
  key.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item));
}

}  // namespace

void Recording::note(Tensor& tensor) {
  note(static_cast<bool>(tensor));
  if (!tensor) return;
  const std::shared_ptr<Slot>& slot = slot_of(tensor);
  Tensor& variable = variables_[slot.get()];
  if (!variable) {
    variable = {tensor.dtype(), tensor.shape(), std::make_shared<Variable>(slots_.size())};
    slots_.push_back(slot);
    note(tensor.dtype());
    append_list(key_, tensor.shape());
  }
  tensor = variable;
  note(static_cast<uint32_t>(static_cast<const Variable*>(variable.buffer())->index));
}

void Recording::note(const std::string& text) {
  note(text.size());
  key_ += text;
}

std::string Recording::key() const {
  std::string key = key_;
  for (const std::shared_ptr<Slot>& slot : slots_) {
    key += {static_cast<char>(slot->is_held), static_cast<char>(slot->is_zero()),
            static_cast<char>(slot->form.has_local_ids), static_cast<char>(slot->form.is_on_host),
            static_cast<char>(slot->spec.size())};
    append_list(key, slot->form.type.dims);
    for (const Axes& axes : slot->spec) append_list(key, axes);
  }
  return key;
}

Module Recording::lowered(const Target& target) const {
  Lowering lowering(target, slots_);
  for (const auto& step : steps_) step(lowering);
  return lowering.finish();
}

}  // namespace shoal::xla
