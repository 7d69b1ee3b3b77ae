// The backend that records operations, and runs them as compiled StableHLO programs on a PJRT plugin's
// devices: NVIDIA GPUs, TPUs, or XLA's CPU plugin. One backend drives a mesh of them, among which the
// compiler arranges the collectives. A program is all that was recorded before a submit(), or before a
// download or another rank needs it.
#pragma once

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/xla/cuda_target.h"
#include "shoal/backends/xla/device_mesh.h"
#include "shoal/backends/xla/xla_devices.h"
#include "shoal/base/reporter.h"
#include "shoal/tensor/backend.h"

namespace shoal {

// `automatic` takes cuDNN's on CUDA, where it applies and passes a trial.
enum class XlaAttention : uint8_t { automatic, blockwise, cudnn };

struct XlaOptions {
  std::string device = "xla-cpu";  // one of kXlaDevices
  xla::DeviceMesh mesh;
  int64_t all_devices = 0;    // that the process's backends need, if there are others; xla-cpu makes so many
  std::optional<Path> cache;  // of compiled programs; empty for none, absent for the user's
  XlaAttention attention = XlaAttention::automatic;
  int64_t decode_batch = 1;
  PassSizes passes;
  std::optional<CudaTarget> target;  // takes the place of this host's cards, in a rehearsal
  bool is_rehearsal = false;  // programs are written, but nothing is allocated or run; downloads give zeros
  Reporter* reporter = nullptr;
  OperationWatcher watch;
  // While this says so, each operation is a program of its own, and the watcher is told its time.
  std::function<bool()> runs_apart;
};

Backend::Compilation compilation_of(const XlaOptions& options);
// This host's, or the target's with as many cards as the mesh has.
XlaPlatform platform_of(const XlaOptions& options);

struct XlaCounts {
  int64_t compiled = 0;
  int64_t loaded = 0;  // from the cache
};

// A function from elsewhere, such as a loss that JAX has lowered, which becomes part of the program.
struct XlaCall {
  static constexpr auto kName = "call";
  std::string module;  // StableHLO text without debug information, whose @main has these tensors' types
  std::vector<Tensor> inputs, outputs;
};

class XlaBackend : public Backend {
 public:
  virtual const xla::DeviceMesh& mesh() const = 0;
  virtual XlaPlatform platform() const = 0;
  virtual XlaCounts counts() const = 0;

  // Recorded like an operation.
  virtual void call(const XlaCall& call) = 0;

  // Tensors are replicated unless placed, which is cheapest before their first program runs. The optimiser's
  // state follows its master weights, and the KV cache is split by heads.
  virtual void place(const Tensor& tensor, const xla::Spec& spec) = 0;

  // The distinct modules that a rehearsal has submitted since the last call, and what each would need.
  virtual std::vector<RehearsedModule> take_modules() = 0;
  virtual CompiledMemory compile(std::string_view module) = 0;
};

// Throws InputError if the plugin cannot be used, or has too few devices for the mesh.
std::unique_ptr<XlaBackend> make_xla_backend(const XlaOptions& options);

}  // namespace shoal
