#include "shoal/backends/xla/executor.h"

#include <algorithm>

#include "shoal/base/stopwatch.h"

namespace shoal::xla {

Executor::Executor(Client& client, const Target& target, Path cache, bool is_rehearsal)
    : client_(client),
      target_(target),
      is_rehearsal_(is_rehearsal),
      compiler_(client, {target.mesh.first, target.mesh.devices()}, std::move(cache)) {}

void Executor::submit() {
  if (!recording_.is_empty()) run(std::exchange(recording_, {}));
}

double Executor::synchronize() {
  submit();
  for (const DeviceBuffer& buffer : std::exchange(latest_, {})) client_.wait_for(buffer);
  return compiling_seconds_;
}

void Executor::settle(const Slot& slot) {
  if (recording_.uses(slot)) submit();
}

HostTensor Executor::read(const Slot& slot) {
  settle(slot);
  return Download(client_, target_.mesh, slot).values();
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
  Spec spec = slot.spec;
  spec.resize(slot.form.type.dims.size());  // as the program that takes it expects
  const std::array slots = {std::make_shared<Slot>(Slot{slot.form, spec})};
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
    if (!slot || !slot->shards || slot->form.is_on_host || recording.uses(*slot)) continue;
    const auto& [element, dims] = slot->form.type;
    bytes += element_count(target_.mesh.shard_shape(slot->spec, dims)) * (element == Type::bf16 ? 2 : 4);
  }
  return bytes;
}

const Executor::Program& Executor::program_for(const Recording& recording) {
  std::string key = recording.key();
  if (const auto known = programs_.find(key); known != programs_.end()) return known->second;
  const Stopwatch watch;
  Program program{recording.lowered(target_)};
  std::string text = std::exchange(program.module.text, {});
  if (!program.module.results.empty()) {
    if (!is_rehearsal_) {
      program.executable = &compiler_.compiled(text);
    } else {
      program.rehearsed = std::ranges::find(rehearsed_, text, &RehearsedModule::text) - rehearsed_.begin();
      if (program.rehearsed == rehearsed_.size()) rehearsed_.push_back({std::move(text)});
    }
  }
  compiling_seconds_ += watch.seconds();
  return programs_[std::move(key)] = std::move(program);
}

void Executor::run(const Recording& recording) {
  const auto& [module, executable, rehearsed] = program_for(recording);
  if (rehearsed)
    rehearsed_[*rehearsed].idle_bytes = std::max(rehearsed_[*rehearsed].idle_bytes, idle_bytes(recording));
  const std::vector<std::shared_ptr<Slot>>& slots = recording.slots();
  std::vector<const Shards*> arguments;
  for (const size_t variable : module.arguments) {
    make_resident(*slots[variable]);
    arguments.push_back(&*slots[variable]->shards);
  }
  std::vector<Shards> results(module.results.size());
  if (executable != nullptr) results = executable->run(arguments, results.size());
  const auto smallest = std::ranges::min_element(
      module.results, {}, [](const Module::Result& result) { return element_count(result.form.type.dims); });
  if (!results.empty()) latest_ = results[smallest - module.results.begin()];
  for (size_t i = 0; i < results.size(); ++i) {
    Slot& slot = *slots[module.results[i].variable];
    slot.form = module.results[i].form;
    slot.spec = module.results[i].spec;
    slot.shards = std::move(results[i]);
    slot.host.reset();
  }
  for (const size_t variable : module.cleared) {
    slots[variable]->shards.reset();
    slots[variable]->host.reset();
  }
}

}  // namespace shoal::xla
