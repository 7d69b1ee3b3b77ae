#include <algorithm>
#include <map>
#include <mutex>

#include "shoal/backends/xla/runtime/client.h"
#include "shoal/backends/xla/runtime/compile_options.h"
#include "shoal/backends/xla/runtime/cuda_driver.h"
#include "shoal/backends/xla/runtime/plugin.h"
#include "shoal/backends/xla/runtime/tpu_host.h"
#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

PJRT_Buffer_Type buffer_type(Type type) {
  constexpr std::array kTypes = {PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_U8,  PJRT_Buffer_Type_S32,
                                 PJRT_Buffer_Type_U32,  PJRT_Buffer_Type_U64, PJRT_Buffer_Type_BF16,
                                 PJRT_Buffer_Type_F32};
  return kTypes[static_cast<size_t>(type)];
}

DeviceBuffer owned(const Plugin& plugin, PJRT_Buffer* buffer) {
  return {buffer, [&plugin](PJRT_Buffer* finished) {
            plugin.try_call(&PJRT_Api::PJRT_Buffer_Destroy,
                            SHOAL_PJRT_ARGS(Buffer_Destroy, .buffer = finished));
          }};
}

class PjrtExecutable final : public Executable {
 public:
  PjrtExecutable(const Plugin& plugin, PJRT_LoadedExecutable* loaded)
      : plugin_(plugin),
        loaded_(loaded),
        compiled_(SHOAL_PJRT(plugin, LoadedExecutable_GetExecutable, .loaded_executable = loaded).executable),
        devices_(SHOAL_PJRT(plugin, LoadedExecutable_AddressableDevices, .executable = loaded)
                     .num_addressable_devices) {}
  ~PjrtExecutable() override {
    plugin_.try_call(&PJRT_Api::PJRT_Executable_Destroy,
                     SHOAL_PJRT_ARGS(Executable_Destroy, .executable = compiled_));
    plugin_.try_call(&PJRT_Api::PJRT_LoadedExecutable_Destroy,
                     SHOAL_PJRT_ARGS(LoadedExecutable_Destroy, .executable = loaded_));
  }
  PjrtExecutable(const PjrtExecutable&) = delete;
  PjrtExecutable& operator=(const PjrtExecutable&) = delete;

  std::vector<Shards> run(std::span<const Shards* const> inputs, size_t results) override {
    const size_t each = inputs.size() + results;  // a device's inputs, then room for its results
    std::vector<PJRT_Buffer*> buffers(devices_ * each);
    std::vector<PJRT_Buffer**> input_lists;
    std::vector<PJRT_Buffer**> result_lists;
    for (size_t device = 0; device < devices_; ++device) {
      PJRT_Buffer** list = buffers.data() + device * each;
      for (size_t i = 0; i < inputs.size(); ++i)
        list[i] = static_cast<PJRT_Buffer*>(inputs[i]->at(device).get());
      input_lists.push_back(list);
      result_lists.push_back(list + inputs.size());
    }
    PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
    SHOAL_PJRT(plugin_, LoadedExecutable_Execute, .executable = loaded_, .options = &options,
               .argument_lists = input_lists.data(), .num_devices = devices_, .num_args = inputs.size(),
               .output_lists = result_lists.data());
    std::vector<Shards> made(results);
    for (PJRT_Buffer** list : result_lists) {
      for (size_t i = 0; i < results; ++i) made[i].push_back(owned(plugin_, list[i]));
    }
    return made;
  }

  CompiledMemory memory() const override { return plugin_.memory_of(compiled_); }

  std::string serialized() const override {
    const auto result = SHOAL_PJRT(plugin_, Executable_Serialize, .executable = compiled_);
    std::string bytes(result.serialized_bytes, result.serialized_bytes_size);
    result.serialized_executable_deleter(result.serialized_executable);
    return bytes;
  }

 private:
  const Plugin& plugin_;
  PJRT_LoadedExecutable* loaded_;
  PJRT_Executable* compiled_;
  size_t devices_;
};

class PjrtClient final : public Client {
 public:
  PjrtClient(const Plugin& plugin, std::span<const PJRT_NamedValue> options)
      : plugin_(plugin),
        client_(
            SHOAL_PJRT(plugin, Client_Create, .create_options = options.data(), .num_options = options.size())
                .client) {
    const auto own = SHOAL_PJRT(plugin, Client_AddressableDevices, .client = client_);
    if (own.num_addressable_devices == 0) fail("it finds no device");
    if (SHOAL_PJRT(plugin, Client_Devices, .client = client_).num_devices != own.num_addressable_devices)
      fail("its devices span several hosts, and a mesh must lie within one");
    const auto kind = SHOAL_PJRT(plugin, DeviceDescription_Kind,
                                 .device_description = described(own.addressable_devices[0]));
    kind_.assign(kind.device_kind, kind.device_kind_size);
    for (const size_t index : ring_order(kind_, own.num_addressable_devices))
      devices_.push_back(own.addressable_devices[index]);
    for (PJRT_Device* device : devices_)
      ids_.push_back(SHOAL_PJRT(plugin, DeviceDescription_Id, .device_description = described(device)).id);
  }

  XlaPlatform platform() const override {
    const auto name = SHOAL_PJRT(plugin_, Client_PlatformName, .client = client_);
    const auto version = SHOAL_PJRT(plugin_, Client_PlatformVersion, .client = client_);
    return {plugin_.file(),
            plugin_.version(),
            {name.platform_name, name.platform_name_size},
            {version.platform_version, version.platform_version_size},
            kind_,
            std::ssize(devices_),
            free_bytes()};
  }

  DeviceBuffer send(int64_t device, const ArrayType& type, const void* bytes) override {
    const auto sent =
        SHOAL_PJRT(plugin_, Client_BufferFromHostBuffer, .client = client_, .data = bytes,
                   .type = buffer_type(type.element), .dims = type.dims.data(), .num_dims = type.dims.size(),
                   .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                   .device = devices_.at(device));
    plugin_.try_call(&PJRT_Api::PJRT_Event_Destroy,
                     SHOAL_PJRT_ARGS(Event_Destroy, .event = sent.done_with_host_buffer));
    return owned(plugin_, sent.buffer);
  }

  std::function<void()> receive(const DeviceBuffer& buffer, int64_t rank, std::span<char> bytes) override {
    // A TPU may keep its dimensions in another order.
    Shape minor_to_major;
    while (rank > 0) minor_to_major.push_back(--rank);
    PJRT_Buffer_MemoryLayout layout{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE};
    layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    layout.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                    .minor_to_major = minor_to_major.data(),
                    .minor_to_major_size = minor_to_major.size()};
    const auto copy = SHOAL_PJRT(plugin_, Buffer_ToHostBuffer, .src = static_cast<PJRT_Buffer*>(buffer.get()),
                                 .host_layout = &layout, .dst = bytes.data(), .dst_size = bytes.size());
    return [&plugin = plugin_, event = copy.event, buffer] { plugin.await(event); };
  }

  void wait_for(const DeviceBuffer& buffer) override {
    plugin_.await(
        SHOAL_PJRT(plugin_, Buffer_ReadyEvent, .buffer = static_cast<PJRT_Buffer*>(buffer.get())).event);
  }

  std::unique_ptr<Executable> compile(std::string_view module, Range devices, const Path& cache) override {
    const XlaPlatform here = platform();
    Flags flags = here.is_for("cuda") ? cuda_flags(cache) : Flags();
    // In the CPU plugin 0.0.1, a product through XNNPACK goes on using a weight's old values after the weight
    // has been updated in place.
    if (here.api_version == "0.81" && here.name == "cpu") flags["xla_cpu_use_xnnpack"] = false;
    const PJRT_Program program = mlir_program(module);
    PJRT_LoadedExecutable* loaded = nullptr;
    with_compile_options(
        std::span(ids_).subspan(devices.first, devices.count), flags, [&](const std::string& options) {
          loaded = SHOAL_PJRT(plugin_, Client_Compile, .client = client_, .program = &program,
                              .compile_options = options.data(), .compile_options_size = options.size())
                       .executable;
        });
    return std::make_unique<PjrtExecutable>(plugin_, loaded);
  }

  std::unique_ptr<Executable> load(std::string_view serialized) override {
    return std::make_unique<PjrtExecutable>(
        plugin_, SHOAL_PJRT(plugin_, Executable_DeserializeAndLoad, .client = client_,
                            .serialized_executable = serialized.data(),
                            .serialized_executable_size = serialized.size())
                     .loaded_executable);
  }

 private:
  PJRT_DeviceDescription* described(PJRT_Device* device) const {
    return SHOAL_PJRT(plugin_, Device_GetDescription, .device = device).device_description;
  }

  std::optional<uint64_t> free_bytes() const try {
    int64_t least = INT64_MAX;
    for (PJRT_Device* device : devices_) {
      const auto memory = SHOAL_PJRT(plugin_, Device_MemoryStats, .device = device);
      if (!memory.bytes_limit_is_set) return std::nullopt;
      least = std::min(least, memory.bytes_limit - memory.bytes_in_use);
    }
    return std::max<int64_t>(least, 0);
  } catch (const Error&) {
    return std::nullopt;  // the CPU plugin keeps no figures
  }

  const Plugin& plugin_;
  PJRT_Client* client_;
  std::string kind_;
  std::vector<PJRT_Device*> devices_;
  std::vector<int> ids_;
};

// The options refer to `cards`.
std::vector<PJRT_NamedValue> client_options(std::string_view device, int64_t virtual_devices,
                                            const OwnCards& cards) {
  std::vector<PJRT_NamedValue> options;
  if (device == "xla-cpu")
    options.emplace_back(named_value("cpu_device_count", PJRT_NamedValue_kInt64)).int64_value =
        virtual_devices;
  if (device != "cuda") return options;
  // XLA takes this share of the whole card, whatever others hold of it.
  options.emplace_back(named_value("memory_fraction", PJRT_NamedValue_kFloat)).float_value =
      usable_share() * cards.memory_share;
  if (cards.is_shared) {
    PJRT_NamedValue& visible =
        options.emplace_back(named_value("visible_devices", PJRT_NamedValue_kInt64List));
    visible.int64_array_value = cards.ordinals.data();
    visible.value_size = cards.ordinals.size();
  }
  return options;
}

struct OpenClients {
  std::mutex mutex;
  std::map<std::tuple<Path, std::string, int64_t>, PjrtClient> clients;
};

}  // namespace

Client& open_client(std::string_view device, int64_t virtual_devices, CardShare share) {
  // Never destroyed: the plugins' threads outlive main.
  static auto* const kOpen = new OpenClients;  // NOLINT(*-non-const-global-variables)
  const Plugin& plugin = open_plugin(device);
  const std::scoped_lock lock(kOpen->mutex);
  const std::tuple key(plugin.file(), std::string(device), device == "xla-cpu" ? virtual_devices : 0);
  if (const auto open = kOpen->clients.find(key); open != kOpen->clients.end()) return open->second;
  try {
    OwnCards cards;
    if (device == "cuda") {
      cards = own_cards(card_count(), share);
      cards.memory_share *= share.free_share ? *share.free_share : free_share_of_cards();
    }
    return kOpen->clients.try_emplace(key, plugin, client_options(device, virtual_devices, cards))
        .first->second;
  } catch (const Error& error) {
    fail_input("--device {} cannot use the plugin {}: {}", device, plugin.file().string(), error.what());
  }
}

}  // namespace shoal::xla
