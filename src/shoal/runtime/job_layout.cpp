#include "shoal/runtime/job_layout.h"

#include <cmath>
#include <numeric>

#include "shoal/parallel/sharding_rules.h"
#include "shoal/runtime/devices.h"

namespace shoal {
namespace {

constexpr int64_t kMostVirtualDevices = 256;

Mesh asked_mesh(const JobSetup& setup, const RankSupply& ranks) {
  const Recipe& recipe = setup.recipe;
  int64_t count = ranks.count > 0 ? ranks.count : threads_of(recipe);
  std::string text = ranks.count > 0 && recipe.host_mesh.empty() ? "data=-1" : "";
  if (!setup.target.empty()) {
    if (recipe.mesh.find("-1") != std::string::npos)
      fail_input("--mesh {} leaves the number of cards open; with --target, give every size", recipe.mesh);
  } else if (uses_xla(recipe)) {
    const int64_t devices = xla_platform(recipe.device).devices;  // refuses a device that is not there
    if (recipe.device != "xla-cpu") {
      count = devices;
      text = setup.kind == JobKind::train
                 ? "fsdp=-1"
                 : fmt::format("data=-1,model={}", std::gcd(count, config_of(setup).kv_heads()));
    }
  }
  if (!recipe.mesh.empty() && recipe.mesh != "auto" && !ranks.is_placed) text = recipe.mesh;
  Mesh mesh = Mesh::parse(text, count, recipe.host_mesh, ranks.hosts);
  if (ranks.count > 0 && mesh.size() != ranks.count)
    fail_input("--mesh {} has {} ranks, and {} processes were started", mesh.to_string(), mesh.size(),
               ranks.count);
  return mesh;
}

void check_on_devices(const Recipe& recipe, Model& model, const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  if (recipe.device == "xla-cpu" && mesh.size() > kMostVirtualDevices) {
    fail_input("--mesh {} has {} devices, and xla-cpu makes at most {}", recipe.mesh, mesh.size(),
               kMostVirtualDevices);
  }
  const int64_t experts = model.config().experts;
  if (const int64_t ways = mesh.size_along({"expert"}); experts % ways != 0)
    fail_input("mesh expert={}: with --device {} it must divide the model's {} experts", ways, recipe.device,
               experts);
  sharding_rules(model, mesh, layout.specs);
}

void check_frozen(const JobSetup& setup, const ModelConfig& trained, const Layout& layout) try {
  Model model(setup.frozen.value().config());
  const Layout own = frozen_layout(layout, trained, model.config());
  if (uses_xla(setup.recipe)) {
    check_on_devices(setup.recipe, model, own);
  } else {
    rank_shards(model, own, own.mesh.ranks().front());
  }
} catch (const InputError& error) {
  fail_input("the {}: {}", setup.recipe.teacher.empty() ? "reference" : "teacher", error.what());
}

}  // namespace

void lay_out(JobSetup& setup, const RankSupply& ranks) {
  Layout layout{asked_mesh(setup, ranks)};
  for (const double count : setup.recipe.stage_layers) {
    if (count != std::floor(count)) fail_input("--stage-layers takes whole numbers, not {}", count);
    layout.stage_layers.push_back(std::llround(count));
  }
  lay_out(setup, layout);
}

void lay_out(JobSetup& setup, const Layout& placed) {
  const Recipe& recipe = setup.recipe;
  Model model(config_of(setup));
  Layout layout = settled_layout({placed.mesh, placed.stage_layers, placed.batch_shares}, model.config());
  for (const auto& [pattern, spec] : recipe.shard)
    layout.specs.emplace_back(pattern, PartitionSpec::parse(spec));
  if (recipe.pipeline_schedule == "gpipe") layout.schedule = PipelineSchedule::gpipe;
  layout.has_replicas_apart =
      setup.kind == JobKind::train && recipe.sync_every > 0 && layout.mesh.size_along({"data"}) > 1;
  if (setup.frozen) check_frozen(setup, model.config(), layout);
  if (uses_xla(recipe)) {
    check_on_devices(recipe, model, layout);
    setup.devices = std::exchange(layout, settled_layout({}, model.config()));
  }
  rank_shards(model, layout, layout.mesh.ranks().front());  // refuses what any rank would
  setup.layout = std::move(layout);
  if (setup.kind == JobKind::serve) check_servable(model, setup.layout);
}

}  // namespace shoal
