// CUDA's compiler without a card.
#include <cstring>
#include <numeric>

#include "shoal/backends/xla/runtime/client.h"
#include "shoal/backends/xla/runtime/compile_options.h"
#include "shoal/backends/xla/runtime/cuda_driver.h"
#include "shoal/backends/xla/runtime/plugin.h"

namespace shoal::xla {
namespace {

[[noreturn]] void fail_without_card() { fail("xla: a program for --target cannot run"); }

// All that is kept of a program that cannot run.
class MemoryFigures final : public Executable {
 public:
  explicit MemoryFigures(const CompiledMemory& memory) : memory_(memory) {}

  std::vector<Shards> run(std::span<const Shards* const> /*inputs*/, size_t /*results*/) override {
    fail_without_card();
  }
  CompiledMemory memory() const override { return memory_; }
  std::string serialized() const override {
    return {reinterpret_cast<const char*>(&memory_), sizeof(memory_)};
  }

 private:
  CompiledMemory memory_;
};

class TargetClient final : public Client {
 public:
  TargetClient(const Plugin& plugin, CudaTarget target, int64_t devices)
      : plugin_(plugin), target_(std::move(target)), ids_(devices) {
    std::iota(ids_.begin(), ids_.end(), 0);
    const std::string shape = fmt::format("1x1x{}", devices);
    const auto text_option = [](std::string_view name, const std::string& text) {
      PJRT_NamedValue option = named_value(name, PJRT_NamedValue_kString);
      option.string_value = text.data();
      option.value_size = text.size();
      return option;
    };
    const std::array options = {text_option("topology", shape), text_option("target_config", target_.config)};
    topology_ = SHOAL_PJRT(plugin, TopologyDescription_Create, .topology_name = "",
                           .create_options = options.data(), .num_options = options.size())
                    .topology;
  }
  ~TargetClient() override {
    plugin_.try_call(&PJRT_Api::PJRT_TopologyDescription_Destroy,
                     SHOAL_PJRT_ARGS(TopologyDescription_Destroy, .topology = topology_));
  }
  TargetClient(const TargetClient&) = delete;
  TargetClient& operator=(const TargetClient&) = delete;

  XlaPlatform platform() const override {
    return {plugin_.file(),
            plugin_.version(),
            "cuda",
            target_.config,
            target_.kind,
            std::ssize(ids_),
            static_cast<uint64_t>(usable_share() * static_cast<double>(target_.memory_bytes))};
  }

  DeviceBuffer send(int64_t /*device*/, const ArrayType& /*type*/, const void* /*bytes*/) override {
    fail_without_card();
  }
  std::function<void()> receive(const DeviceBuffer& /*buffer*/, int64_t /*rank*/,
                                std::span<char> /*bytes*/) override {
    fail_without_card();
  }
  void wait_for(const DeviceBuffer& /*buffer*/) override { fail_without_card(); }

  std::unique_ptr<Executable> compile(std::string_view module, Range devices,
                                      const Path& /*cache*/) override {
    Flags flags = cuda_flags({});
    flags["xla_gpu_enable_cub_radix_sort"] = false;  // asks the card how much scratch memory it needs
    flags["xla_gpu_mock_custom_calls"] = true;       // those that stand for cuDNN's
    const PJRT_Program program = mlir_program(module);
    PJRT_Executable* compiled = nullptr;
    with_compile_options(std::span(ids_).first(devices.count), flags, [&](const std::string& options) {
      compiled = SHOAL_PJRT(plugin_, Compile, .topology = topology_, .program = &program,
                            .compile_options = options.data(), .compile_options_size = options.size())
                     .executable;
    });
    auto figures = std::make_unique<MemoryFigures>(plugin_.memory_of(compiled));
    SHOAL_PJRT(plugin_, Executable_Destroy, .executable = compiled);
    return figures;
  }

  std::unique_ptr<Executable> load(std::string_view serialized) override {
    CompiledMemory memory;
    if (serialized.size() != sizeof(memory)) fail("xla: these are not a program's memory figures");
    std::memcpy(&memory, serialized.data(), sizeof(memory));
    return std::make_unique<MemoryFigures>(memory);
  }

 private:
  const Plugin& plugin_;
  CudaTarget target_;
  std::vector<int> ids_;
  PJRT_TopologyDescription* topology_ = nullptr;
};

}  // namespace

std::unique_ptr<Client> make_target_client(const CudaTarget& target, int64_t devices) {
  const Plugin& plugin = open_plugin("cuda");
  try {
    return std::make_unique<TargetClient>(plugin, target, devices);
  } catch (const Error& error) {
    fail_input("{} cannot compile for this --target: {}", plugin.file().string(), error.what());
  }
}

}  // namespace shoal::xla
