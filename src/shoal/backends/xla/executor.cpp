#include "shoal/backends/xla/executor.h"

#include <algorithm>

namespace shoal::xla {

Executor::Executor(Client& client, const Target& target, Path cache, bool is_rehearsal)
    : client_(client),
      target_(target),
      is_rehearsal_(is_rehearsal),
      compiler_(client, target.mesh.devices(), std::move(cache)) {}

void Executor::submit() {
  if (!recording_.is_empty()) run(std::exchange(recording_, {}));
}

void Executor::settle(const Slot& slot) {
  if (recording_.uses(slot)) submit();
}

HostTensor Executor::read(const Slot& slot) {
  settle(slot);
  return read_values(client_, target_.mesh, slot);
}

void Executor::make_resident(Slot& slot) {
  if (slot.shards) return;
  if (is_rehearsal_) {
    slot.shards.emplace();
  } else if (slot.host) {
    send_to_devices(client_, target_.mesh, slot);
  } else {
    slot.shards = zeros_for(slot);
  }
}

// Made on the devices, since gradients that add up over passes need new ones for every step.
Shards Executor::zeros_for(const Slot& slot) {
  const std::array slots = {std::make_shared<Slot>(Slot{slot.form, slot.spec})};
  const auto& [element, dims] = slot.form.type;
  const DType dtype = element == Type::f32 ? DType::f32 : element == Type::bf16 ? DType::bf16 : DType::i32;
  Lowering lowering(target_, slots);
  lowering.write(Tensor(dtype, dims, std::make_shared<Variable>(0)), full(lowering, element, dims, 0));
  return compiler_.compiled(lowering.finish().text).run({}, 1).front();
}

std::vector<RehearsedModule> Executor::take_modules() {
  programs_.clear();
  return std::exchange(rehearsed_, {});
}

int64_t Executor::idle_bytes(const Recording& recording) {
  rehearsed_slots_.insert(recording.slots().begin(), recording.slots().end());
  int64_t bytes = 0;
  for (const std::weak_ptr<Slot>& known : rehearsed_slots_) {
    const std::shared_ptr<Slot> slot = known.lock();
    if (!slot || !slot->shards || recording.uses(*slot)) continue;
    const auto& [element, dims] = slot->form.type;
    bytes += element_count(target_.mesh.shard_shape(slot->spec, dims)) * (element == Type::bf16 ? 2 : 4);
  }
  return bytes;
}

const Executor::Program& Executor::program_for(const Recording& recording) {
  std::string key = recording.key();
  if (const auto known = programs_.find(key); known != programs_.end()) return known->second;
  Program program{recording.lowered(target_)};
  std::string text = std::exchange(program.module.text, {});
  if (!program.module.results.empty()) {
    if (!is_rehearsal_) {
      program.executable = &compiler_.compiled(text);
    } else if (std::ranges::count(rehearsed_, text, &RehearsedModule::text) == 0) {
      rehearsed_.push_back({std::move(text), idle_bytes(recording)});
    }
  }
  return programs_[std::move(key)] = std::move(program);
}

void Executor::run(const Recording& recording) {
  const auto& [module, executable] = program_for(recording);
  const std::vector<std::shared_ptr<Slot>>& slots = recording.slots();
  std::vector<const Shards*> arguments;
  for (const size_t variable : module.arguments) {
    make_resident(*slots[variable]);
    arguments.push_back(&*slots[variable]->shards);
  }
  std::vector<Shards> results(module.results.size());
  if (executable != nullptr) results = executable->run(arguments, results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    Slot& slot = *slots[module.results[i].variable];
    slot.form = module.results[i].form;
    slot.shards = std::move(results[i]);
    slot.host.reset();
  }
  for (const size_t variable : module.cleared) {
    slots[variable]->shards.reset();
    slots[variable]->host.reset();
  }
}

}  // namespace shoal::xla
