#include "shoal/backends/xla/cuda_target.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "shoal/base/error.h"
#include "shoal/base/files.h"

namespace shoal {
namespace {

struct Card {
  std::string_view name, kind;
  int major, minor, multiprocessors;
  double gibibytes;  // that a program sees; GDDR with error correction loses a sixteenth
  int gigabytes_a_second, l2_mebibytes;
  double gigahertz;
  int nvlinks = 0;
};

constexpr std::array<Card, 8> kCards = {{
    {"h100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 79.1, 3350, 50, 1.98, 18},
    {"h200", "NVIDIA H200", 9, 0, 132, 139, 4800, 50, 1.98, 18},
    {"a100", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 79.1, 2039, 40, 1.41, 12},
    {"l40s", "NVIDIA L40S", 8, 9, 142, 44.3, 864, 96, 2.52},
    {"l4", "NVIDIA L4", 8, 9, 58, 22, 300, 48, 2.04},
    {"rtx3090", "NVIDIA GeForce RTX 3090", 8, 6, 82, 23.5, 936, 6, 1.7},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 8, 9, 128, 23.5, 1008, 72, 2.52},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 12, 0, 170, 31.3, 1792, 96, 2.41},
}};

// What the compute capability decides is from the table in CUDA's programming guide.
std::string config_of(const Card& card) {
  const bool is_hopper = card.major == 9;
  const bool is_a100 = card.major == 8 && card.minor == 0;
  const int shared_kibibytes = is_hopper ? 228 : is_a100 ? 164 : 100;
  return fmt::format(
      R"(platform_name: "CUDA" device_description_str: "{0}" dnn_version_info {{ major: 9 minor: 19 }}
gpu_device_info {{
  name: "{0}" device_vendor: "NVIDIA Corporation" device_address_bits: 64
  cuda_compute_capability {{ major: {1} minor: {2} {3} }}
  core_count: {4} fpus_per_core: {5} clock_rate_ghz: {6}
  device_memory_size: {7:.0f} memory_bandwidth: {8}000000000 l2_cache_size: {9}
  shared_memory_per_core: {10} shared_memory_per_block_optin: {11} shared_memory_per_block: 49152
  threads_per_core_limit: {12} threads_per_block_limit: 1024 threads_per_warp: 32
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  pcie_bandwidth: 32000000000 device_interconnect_info {{ active_links: {13} }}
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.19.0" cub_version: "3.1.2"
}})",
      card.kind, card.major, card.minor, card.major >= 9 ? "feature_extension: ACCELERATED_FEATURES" : "",
      card.multiprocessors, is_a100 ? 64 : 128, card.gigahertz, card.gibibytes * 0x1p30,
      card.gigabytes_a_second, card.l2_mebibytes << 20, shared_kibibytes << 10, (shared_kibibytes - 1) << 10,
      is_hopper || is_a100 ? 2048 : 1536, card.nvlinks);
}

// The rest of the text, from the value of the first such field. The plugin parses the whole.
std::string_view from_field(std::string_view text, std::string_view field) {
  const size_t at = text.find(field);
  if (at == std::string_view::npos) return {};
  return text.substr(std::min(text.size(), text.find_first_not_of(": \t\r\n\"", at + field.size())));
}

uint64_t number_at(std::string_view text) {
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

CudaTarget cuda_target(const std::string& name) {
  const auto* card = std::ranges::find(kCards, name, &Card::name);
  if (card == kCards.end() && !std::filesystem::is_regular_file(name)) {
    std::string names;
    for (const Card& known : kCards) names += fmt::format("{}, ", known.name);
    fail_input("--target {} is neither a known card nor a file; give {}or a file", name, names);
  }
  const std::string config = card == kCards.end() ? read_file(name) : config_of(*card);
  const std::string_view kind = from_field(config, "device_description_str");
  CudaTarget target{
      config, std::string(kind.empty() ? name : kind.substr(0, kind.find('"'))),
      number_at(from_field(config, "device_memory_size")),
      static_cast<int>(number_at(from_field(from_field(config, "cuda_compute_capability"), "major")))};
  if (target.memory_bytes == 0 || target.generation == 0) {
    fail_input(
        "--target {} must be XLA's GpuTargetConfigProto as text, with device_memory_size and "
        "cuda_compute_capability",
        name);
  }
  return target;
}

}  // namespace shoal
