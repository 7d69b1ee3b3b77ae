#include "shoal/api/distribute.h"

#include "shoal/loading/model_description.h"

namespace shoal {
namespace {

std::string job_mesh_text(const Mesh& mesh) {
  std::string text;
  for (size_t axis = 0; axis < mesh.names().size(); ++axis)
    text += fmt::format("{}{}={}", axis > 0 ? "," : "", mesh.names()[axis], mesh.sizes()[axis]);
  return Mesh::parse(text, mesh.size()).to_string();
}

}  // namespace

void distribute_module(Recipe& recipe, const Mesh& mesh, const PartitionFunction& partition) {
  Recipe changed = recipe;
  changed.mesh = job_mesh_text(mesh);
  changed.host_mesh.clear();
  if (partition) {
    Reporter silent;
    Model model(describe_model(recipe, open_recipe_model(recipe, HubFiles::tokenizer, silent), {}).config);
    for (const Parameter& parameter : model.parameters().base) {
      const std::optional<PartitionSpec> spec = partition(parameter.name, parameter.shape);
      if (!spec) continue;
      spec->check(mesh, parameter.shape, parameter.name);
      mark_sharding(changed, parameter.name, mesh, *spec);
    }
  }
  recipe = std::move(changed);
}

void mark_sharding(Recipe& recipe, const std::string& pattern, const Mesh& mesh, const PartitionSpec& spec) {
  spec.check(mesh, Shape(spec.dimensions.size(), 1), pattern);
  recipe.mesh = job_mesh_text(mesh);
  recipe.host_mesh.clear();
  std::erase_if(recipe.shard, [&](const auto& entry) { return entry.first == pattern; });
  recipe.shard.emplace_back(pattern, spec.to_string());
}

}  // namespace shoal
