// Where a job's other ranks come from, and how a recipe lays the job out over them.
#pragma once

#include <functional>
#include <memory>

#include "shoal/recipe/recipe.h"

namespace shoal {

class Links;
class Model;
class ModelShard;
class StepExtension;
struct JobSetup;
struct Layout;

namespace cluster {
class Cluster;
}

namespace plan {
class Profile;
struct TrainingShape;
}  // namespace plan

// By default they are threads of this process, as many as the mesh asks for.
struct RankSource {
  int count = 0;  // if they exist already, with this one: the mesh must then have that many
  int hosts = 1;
  int threads = 0;  // of this rank, if it is not to take its share of the recipe's
  // Gives the links to ranks that are in follow(). It may first change the layout and the recipe's choices.
  std::function<std::shared_ptr<Links>(JobSetup&)> recruit;
  // If it says so between two steps, training saves and stops, to be started again on other ranks.
  std::function<bool()> has_better;
  // A StepExtensionMaker, for ranks that are all threads.
  std::function<std::unique_ptr<StepExtension>(ModelShard&)> extend;
  // Takes the place of the choices for this machine's memory: sets the job's layout and settings, or refuses.
  std::function<void(const Recipe&, plan::TrainingShape&)> arrange;
  // For serving under --cluster, if the caller wants to watch it.
  std::shared_ptr<cluster::Cluster> cluster;
  // Watches the first rank, if given.
  std::shared_ptr<plan::Profile> profile;
};

// The recipe's mesh and rules, settled. A -1 fills the ranks that exist, or else the recipe's threads; with
// no mesh or `auto`, ranks that exist lie along `data`. Throws InputError if they do not fit the ranks or the
// model.
Layout layout_of(const Recipe& recipe, Model& model, const RankSource& ranks = {});

}  // namespace shoal
