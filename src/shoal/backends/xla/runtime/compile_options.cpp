#include "shoal/backends/xla/runtime/compile_options.h"

#include "shoal/base/error.h"
#include "shoal/base/protobuf.h"
#include "shoal/base/system.h"

namespace shoal::xla {
namespace {

using protobuf::bytes_field, protobuf::integer_field;

std::string build_options(std::span<const int> device_ids) {
  constexpr int kBuildOptions = 3;
  constexpr int kEffortO2 = 19;
  enum : uint8_t {
    kOrdinal = 1,
    kReplicas = 4,
    kPartitions = 5,
    kSpmd = 6,
    kAssignment = 9,
    kShardy = 19,
    kMemoryFitting = 25
  };
  enum : uint8_t { kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3, kReplicaDeviceIds = 1 };
  const int64_t count = std::ssize(device_ids);
  std::string assignment = integer_field(kReplicaCount, 1) + integer_field(kComputationCount, count);
  for (const int id : device_ids)
    assignment += bytes_field(kComputationDevices, integer_field(kReplicaDeviceIds, id));
  std::string build = integer_field(kOrdinal, -1) + integer_field(kReplicas, 1) +
                      integer_field(kPartitions, count) + bytes_field(kAssignment, assignment) +
                      integer_field(kMemoryFitting, kEffortO2);
  if (count > 1) build += integer_field(kSpmd, 1) + integer_field(kShardy, 1);
  return bytes_field(kBuildOptions, build);
}

std::string flag_overrides(const Flags& flags) {
  enum : uint8_t { kOverrides = 7, kKey = 1, kValue = 2, kString = 1, kBool = 2 };
  std::string bytes;
  for (const auto& [name, value] : flags) {
    const auto* text = std::get_if<std::string>(&value);
    const std::string field =
        text != nullptr ? bytes_field(kString, *text) : integer_field(kBool, std::get<bool>(value) ? 1 : 0);
    bytes += bytes_field(kOverrides, bytes_field(kKey, name) + bytes_field(kValue, field));
  }
  return bytes;
}

}  // namespace

Flags cuda_flags(const Path& cache) {
  Flags flags;
  // Outside a CUDA graph, a loop whose count is data waits for the host each time round. The rest are XLA's
  // defaults.
  flags["xla_gpu_enable_command_buffer"] =
      "WHILE,CONDITIONAL,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION";
  // The plugin turns this off anyway for a module that comes as text, but with a warning.
  flags["xla_enable_hlo_sharding_v3"] = false;
  std::error_code failure;
  if (!cache.empty()) std::filesystem::create_directories(cache / "autotuning", failure);
  if (!cache.empty() && !failure)
    flags["xla_gpu_per_fusion_autotune_cache_dir"] = (cache / "autotuning").string();
  return flags;
}

void with_compile_options(std::span<const int> device_ids, Flags flags,
                          const std::function<void(const std::string&)>& compile) {
  const auto drop_named_in = [&](std::string_view text, std::string_view before, std::string_view after) {
    return std::erase_if(flags, [&](const auto& flag) {
      return text.find(fmt::format("{}{}{}", before, flag.first, after)) != std::string_view::npos;
    });
  };
  drop_named_in(environment_variable("XLA_FLAGS"), "--", "=");
  while (true) {
    try {
      compile(build_options(device_ids) + flag_overrides(flags));
      return;
    } catch (const Error& error) {
      if (drop_named_in(error.what(), "No such compile option: '", "'") +
              drop_named_in(error.what(), "While setting option ", ",") ==
          0)
        throw;
    }
  }
}

}  // namespace shoal::xla
