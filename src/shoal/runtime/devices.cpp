#include "shoal/runtime/devices.h"

#include <numeric>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/memory.h"
#include "shoal/base/wording.h"
#include "shoal/loading/model_description.h"
#include "shoal/parallel/sharding_rules.h"
#include "shoal/plan/model_spec.h"
#include "shoal/runtime/rank_source.h"

namespace shoal {
namespace {

// A mesh of devices has the axes of a mesh of ranks, but for the first, `pipeline`.
static_assert(kMeshAxes.size() == xla::kAxes.size() + 1);

constexpr int64_t kMostVirtualDevices = 256;

Mesh as_rank_mesh(const xla::DeviceMesh& devices) {
  Shape sizes = {1};
  sizes.insert(sizes.end(), devices.sizes.begin(), devices.sizes.end());
  return Mesh(sizes, {kMeshAxes.begin(), kMeshAxes.end()});
}

SpecOverrides spec_overrides(const Recipe& recipe) {
  SpecOverrides overrides;
  for (const auto& [pattern, spec] : recipe.shard)
    overrides.emplace_back(pattern, PartitionSpec::parse(spec));
  return overrides;
}

xla::Spec device_spec(const ParameterRule& rule) {
  xla::Spec spec;
  for (const AxisNames& names : rule.spec.dimensions) {
    xla::Axes& axes = spec.emplace_back();
    for (const std::string& name : names)
      axes.push_back(xla::kAxes.at(std::ranges::find(kMeshAxes, name) - kMeshAxes.begin() - 1));
  }
  // Until a layer's experts are stacked, each is cut up instead, so that no device ever holds them all.
  if (rule.expert >= 0 && std::ranges::count(rule.spec.all_axes(), "expert") == 0)
    spec[0].push_back(xla::Axis::expert);
  return spec;
}

xla::DeviceMesh device_mesh_of(const Recipe& recipe, const ModelConfig& config, bool trains) {
  if (!recipe.host_mesh.empty())
    fail_input("--host-mesh is not supported with --device {}: its mesh must lie within one host",
               recipe.device);
  const bool is_virtual = recipe.device == "xla-cpu";
  std::string text = recipe.mesh;
  const bool is_open = text.empty() || text == "auto";
  if (is_open && is_virtual) return {};
  const int64_t devices = is_virtual ? threads_of(recipe) : xla_platform(recipe.device).devices;
  if (is_open)
    text = trains ? "fsdp=-1" : fmt::format("data=-1,model={}", std::gcd(devices, config.kv_heads()));

  const Mesh mesh = Mesh::parse(text, devices);
  if (mesh.size_along({"pipeline"}) > 1 || !recipe.stage_layers.empty())
    fail_input("the mesh axis pipeline is not supported with --device {}; use fsdp or model", recipe.device);
  if (is_virtual && mesh.size() > kMostVirtualDevices)
    fail_input("--mesh {} has {} devices, and xla-cpu makes at most {}", text, mesh.size(),
               kMostVirtualDevices);
  settled_layout({mesh}, config);  // refuses sizes that do not fit the model
  if (const int64_t ways = mesh.size_along({"expert"}); config.experts % ways != 0) {
    fail_input("mesh expert={}: with --device {} it must divide the model's {} experts", ways, recipe.device,
               config.experts);
  }
  if (trains && recipe.sync_every > 0 && mesh.size_along({"data"}) > 1)
    fail_input("--sync-every is not supported with --device {}, whose replicas share every step",
               recipe.device);
  xla::DeviceMesh result;
  std::ranges::copy(std::span(mesh.sizes()).subspan(1), result.sizes.begin());
  return result;
}

XlaAttention asked_attention() {
  const char* variable = std::getenv("SHOAL_XLA_ATTENTION");
  const std::string_view asked = variable != nullptr ? variable : "";
  if (!asked.empty() && asked != "blockwise")
    fail_input("SHOAL_XLA_ATTENTION is '{}'; it can only be blockwise", asked);
  return asked.empty() ? XlaAttention::automatic : XlaAttention::blockwise;
}

}  // namespace

std::vector<DeviceListing> list_devices() {
  const int cores = cpu::usable_cores();
  std::vector<DeviceListing> listed = {{"cpu",
                                        {.kind = fmt::format("{} core{}", cores, cores == 1 ? "" : "s"),
                                         .devices = 1,
                                         .free_bytes = available_memory()}}};
  for (const std::string_view name : kXlaDevices) {
    DeviceListing& device = listed.emplace_back(std::string(name));
    try {
      device.platform = xla_platform(name);
      if (!device.platform.is_for(name))
        device.problem =
            fmt::format("{} is for {} devices", device.platform.plugin.string(), device.platform.name);
    } catch (const Error& error) {
      device.problem = error.what();
    }
  }
  return listed;
}

Layout xla_layout(const Recipe& recipe, Model& model, const RankSource& ranks) {
  if (ranks.count > 1 || ranks.recruit || recipe.cluster) {
    fail_input(
        "--device {} is not supported under a launcher or on a cluster: one process drives all of one host's "
        "devices",
        recipe.device);
  }
  sharding_rules(model, as_rank_mesh(device_mesh_of(recipe, model.config(), true)), spec_overrides(recipe));
  if (recipe.kv_shard == "batch")
    fail_input("--kv-shard batch is not supported with --device {}", recipe.device);
  xla_platform(recipe.device);  // refuses a device that is not there
  return settled_layout({}, model.config());
}

XlaOptions xla_options(const Recipe& recipe, const ModelConfig& config, bool trains, Reporter* reporter) {
  return {.device = recipe.device,
          .mesh = device_mesh_of(recipe, config, trains),
          .attention = asked_attention(),
          .decode_batch = recipe.max_batch,
          .reporter = reporter};
}

std::string mesh_text(const xla::DeviceMesh& mesh) { return as_rank_mesh(mesh).to_string(); }

std::string devices_text(const XlaOptions& options) {
  const std::string kind = options.device == "xla-cpu" ? options.device : xla_platform(options.device).kind;
  const int64_t count = options.mesh.devices();
  return count == 1 ? kind : fmt::format("{} x {} ({})", count, kind, mesh_text(options.mesh));
}

uint64_t room_for_cache(const Recipe& recipe, const ModelConfig& config, const Placement& weights) {
  using enum xla::Axis;
  const xla::DeviceMesh mesh = device_mesh_of(recipe, config, false);
  const WeightCounts counts = config.weights();
  const int64_t held =
      (counts.all - counts.experts + counts.experts / mesh[expert]) / mesh.ways({fsdp, model});
  const uint64_t taken = byte_size_of(weights.quantized ? DType::int8 : weights.precision, {held / 32, 32});
  // The whole cache is allocated at once, so virtual devices leave most of the machine's memory alone.
  const uint64_t free =
      !recipe.memory.empty()
          ? parse_size(recipe.memory, "--memory")
          : xla_platform(recipe.device).free_bytes.value_or(taken + available_memory() / 8 / mesh.devices());
  if (taken >= free && !recipe.force) {
    fail_input(
        "the weights need {} on each device, and there is room for {}; more devices along model, or "
        "--quantize, need less",
        human_bytes(taken), human_bytes(free));
  }
  return (free - std::min(free, taken)) * (config.kv_heads() % mesh[model] == 0 ? mesh[model] : 1);
}

void place_parameters(Backend& backend, Model& model, const Recipe& recipe) {
  auto* devices = dynamic_cast<XlaBackend*>(&backend);
  if (devices == nullptr) return;
  for (const ParameterRule& rule :
       sharding_rules(model, as_rank_mesh(devices->mesh()), spec_overrides(recipe))) {
    const Parameter& parameter = *rule.parameter;
    for (const Tensor& tensor : {parameter.var.value, parameter.master, parameter.var.accumulator()}) {
      if (tensor) devices->place(tensor, device_spec(rule));
    }
  }
}

}  // namespace shoal
