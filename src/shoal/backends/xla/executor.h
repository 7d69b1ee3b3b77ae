// Runs what has been recorded, as one program, when its results are asked for.
#pragma once

#include <set>

#include "shoal/backends/xla/recording.h"
#include "shoal/backends/xla/runtime/compiler.h"

namespace shoal::xla {

class Executor {
 public:
  // A rehearsal lowers its programs, but compiles, sends and runs nothing, and reads back zeros.
  Executor(Client& client, const Target& target, Path cache, bool is_rehearsal);

  const Target& target() const { return target_; }
  Client& client() const { return client_; }
  bool is_rehearsal() const { return is_rehearsal_; }
  Compiler& compiler() { return compiler_; }
  const Compiler& compiler() const { return compiler_; }
  Recording& recording() { return recording_; }

  // Does not wait for the devices.
  void submit();
  // As Backend::synchronize.
  double synchronize();
  // Submits only if the recording uses the slot.
  void settle(const Slot& slot);
  // Waits for this slot's values alone.
  HostTensor read(const Slot& slot);
  // Gives a slot buffers on the devices, if it has none.
  void make_resident(Slot& slot);

  // The distinct modules that a rehearsal has met since the last call.
  std::vector<RehearsedModule> take_modules();

 private:
  struct Program {
    Module module;
    Executable* executable = nullptr;
    std::optional<size_t> rehearsed;  // its place among those
  };

  void run(const Recording& recording);
  const Program& program_for(const Recording& recording);
  Shards zeros_for(const Slot& slot);
  int64_t idle_bytes(const Recording& recording);

  Client& client_;
  Target target_;
  bool is_rehearsal_;
  Compiler compiler_;
  Recording recording_;
  std::unordered_map<std::string, Program> programs_;
  Shards latest_;  // the smallest result of the last program
  double compiling_seconds_ = 0;
  std::vector<RehearsedModule> rehearsed_;
  std::set<std::weak_ptr<Slot>, std::owner_less<>> rehearsed_slots_;
};

}  // namespace shoal::xla
