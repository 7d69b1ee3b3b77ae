#include <algorithm>
#include <map>
#include <mutex>

#include "shoal/backends/xla/runtime/client.h"
#include "shoal/backends/xla/runtime/plugin.h"
#include "shoal/backends/xla/runtime/plugin_search.h"
#include "shoal/base/error.h"
#include "shoal/base/protobuf.h"

namespace shoal::xla {
namespace {

using protobuf::bytes_field, protobuf::integer_field, protobuf::varint;

// The few fields of CompileOptionsProto that are set.
std::string compile_options(std::span<const int> device_ids) {
  constexpr int kBuildOptions = 3;
  enum : uint8_t { kOrdinal = 1, kReplicas = 4, kPartitions = 5, kSpmd = 6, kAssignment = 9, kShardy = 19 };
  enum : uint8_t { kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3, kReplicaDeviceIds = 1 };
  const int64_t count = std::ssize(device_ids);
  std::string assignment = integer_field(kReplicaCount, 1) + integer_field(kComputationCount, count);
  for (const int id : device_ids)
    assignment += bytes_field(kComputationDevices, integer_field(kReplicaDeviceIds, id));
  std::string build = integer_field(kOrdinal, -1) + integer_field(kReplicas, 1) +
                      integer_field(kPartitions, count) + bytes_field(kAssignment, assignment);
  if (count > 1) build += integer_field(kSpmd, 1) + integer_field(kShardy, 1);
  return bytes_field(kBuildOptions, build);
}

// In the CPU plugin 0.0.1, a product through XNNPACK goes on using a weight's old values after the weight has
// been updated in place.
std::string without_xnnpack() {
  enum : uint8_t { kOverrides = 7, kKey = 1, kValue = 2, kBool = 2 };
  return bytes_field(kOverrides,
                     bytes_field(kKey, "xla_cpu_use_xnnpack") + bytes_field(kValue, integer_field(kBool, 0)));
}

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

  CompiledMemory memory() const override {
    const auto sizes = SHOAL_PJRT(plugin_, Executable_GetCompiledMemoryStats, .executable = compiled_);
    return {sizes.argument_size_in_bytes, sizes.output_size_in_bytes, sizes.alias_size_in_bytes,
            sizes.temp_size_in_bytes, sizes.host_temp_size_in_bytes};
  }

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
    devices_.assign(own.addressable_devices, own.addressable_devices + own.num_addressable_devices);
    for (PJRT_Device* device : devices_)
      ids_.push_back(SHOAL_PJRT(plugin, DeviceDescription_Id, .device_description = described(device)).id);
  }

  XlaPlatform platform() const override {
    const auto name = SHOAL_PJRT(plugin_, Client_PlatformName, .client = client_);
    const auto version = SHOAL_PJRT(plugin_, Client_PlatformVersion, .client = client_);
    const auto kind =
        SHOAL_PJRT(plugin_, DeviceDescription_Kind, .device_description = described(devices_[0]));
    return {plugin_.file(),
            plugin_.version(),
            {name.platform_name, name.platform_name_size},
            {version.platform_version, version.platform_version_size},
            {kind.device_kind, kind.device_kind_size},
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

  void receive(const DeviceBuffer& buffer, int64_t rank, std::span<char> bytes) override {
    // A TPU may keep its dimensions in another order.
    Shape minor_to_major;
    while (rank > 0) minor_to_major.push_back(--rank);
    PJRT_Buffer_MemoryLayout layout{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE};
    layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    layout.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                    .minor_to_major = minor_to_major.data(),
                    .minor_to_major_size = minor_to_major.size()};
    plugin_.await(SHOAL_PJRT(plugin_, Buffer_ToHostBuffer, .src = static_cast<PJRT_Buffer*>(buffer.get()),
                             .host_layout = &layout, .dst = bytes.data(), .dst_size = bytes.size())
                      .event);
  }

  std::unique_ptr<Executable> compile(std::string_view module, int64_t devices) override {
    constexpr std::string_view kFormat = "mlir";
    const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                               .code = const_cast<char*>(module.data()),
                               .code_size = module.size(),
                               .format = kFormat.data(),
                               .format_size = kFormat.size()};
    std::string options = compile_options(std::span(ids_).first(devices));
    if (plugin_.version() == "0.81" && platform().name == "cpu") options += without_xnnpack();
    return std::make_unique<PjrtExecutable>(
        plugin_, SHOAL_PJRT(plugin_, Client_Compile, .client = client_, .program = &program,
                            .compile_options = options.data(), .compile_options_size = options.size())
                     .executable);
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
  std::vector<PJRT_Device*> devices_;
  std::vector<int> ids_;
};

std::vector<PJRT_NamedValue> client_options(std::string_view device, int64_t virtual_devices) {
  std::vector<PJRT_NamedValue> options;
  const auto add = [&](std::string_view name, PJRT_NamedValue_Type type) -> PJRT_NamedValue& {
    return options.emplace_back(PJRT_NamedValue{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                                                .name = name.data(),
                                                .name_size = name.size(),
                                                .type = type,
                                                .value_size = 1});
  };
  if (device == "xla-cpu") add("cpu_device_count", PJRT_NamedValue_kInt64).int64_value = virtual_devices;
  if (device == "cuda") {
    // The rest is for cuDNN, NCCL and the compiled code. XLA's own default is 0.75.
    const char* asked = std::getenv("XLA_CLIENT_MEM_FRACTION");
    const float fraction = asked != nullptr ? std::strtof(asked, nullptr) : 0;
    add("memory_fraction", PJRT_NamedValue_kFloat).float_value = fraction > 0 ? fraction : 0.9F;
  }
  return options;
}

struct OpenPlugins {
  std::mutex mutex;
  std::map<Path, Plugin> plugins;
  std::map<std::tuple<Path, std::string, int64_t>, PjrtClient> clients;
};

}  // namespace

Client& open_client(std::string_view device, int64_t virtual_devices) {
  // Never destroyed: the plugins' threads outlive main.
  static auto* const kOpen = new OpenPlugins;  // NOLINT(*-non-const-global-variables)
  const Path file = find_plugin(device);
  const std::scoped_lock lock(kOpen->mutex);
  try {
    const Plugin& plugin = kOpen->plugins.try_emplace(std::filesystem::canonical(file), file).first->second;
    const std::tuple key(plugin.file(), std::string(device), device == "xla-cpu" ? virtual_devices : 0);
    return kOpen->clients.try_emplace(key, plugin, client_options(device, virtual_devices)).first->second;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail_input("--device {} cannot use the plugin {}: {}", device, file.string(), error.what());
  }
}

}  // namespace shoal::xla
