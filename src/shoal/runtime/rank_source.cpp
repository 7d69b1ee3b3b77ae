#include "shoal/runtime/rank_source.h"

#include <cmath>

#include "shoal/loading/model_description.h"
#include "shoal/parallel/rank_shards.h"
#include "shoal/runtime/devices.h"

namespace shoal {

Layout layout_of(const Recipe& recipe, Model& model, const RankSource& ranks) {
  if (recipe.cluster && (uses_xla(recipe) || ranks.count > 0 || ranks.extend))
    fail_input(
        "a cluster computes on its CPUs and finds its own ranks: it takes no --device, launcher or custom "
        "step");
  if (uses_xla(recipe)) return xla_layout(recipe, model, ranks);
  const std::string named = recipe.mesh == "auto" || recipe.cluster ? "" : recipe.mesh;
  const std::string text = named.empty() && recipe.host_mesh.empty() && ranks.count > 0 ? "data=-1" : named;
  Layout layout{
      Mesh::parse(text, ranks.count > 0 ? ranks.count : threads_of(recipe), recipe.host_mesh, ranks.hosts)};
  if (ranks.count > 0 && layout.mesh.size() != ranks.count) {
    fail_input("--mesh {} has {} ranks, and {} processes were started", layout.mesh.to_string(),
               layout.mesh.size(), ranks.count);
  }
  for (const double count : recipe.stage_layers) {
    if (count != std::floor(count)) fail_input("--stage-layers takes whole numbers, not {}", count);
    layout.stage_layers.push_back(std::llround(count));
  }
  for (const auto& [pattern, spec] : recipe.shard)
    layout.specs.emplace_back(pattern, PartitionSpec::parse(spec));
  if (recipe.pipeline_schedule == "gpipe") layout.schedule = PipelineSchedule::gpipe;
  layout.has_replicas_apart = recipe.sync_every > 0 && layout.mesh.size_along({"data"}) > 1;
  if (layout.has_replicas_apart && layout.mesh.size_along({"data"}) != layout.mesh.size())
    fail_input("--sync-every merges whole replicas, so --mesh {} may have no axis but data",
               layout.mesh.to_string());
  layout = settled_layout(std::move(layout), model.config());
  rank_shards(model, layout, 0);  // refuses what any rank would
  return layout;
}

}  // namespace shoal
