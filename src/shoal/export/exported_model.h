// A model as the export formats see it: described and mapped, with no weight read yet.
#pragma once

#include <functional>

#include "shoal/export/export.h"
#include "shoal/loading/model_description.h"

namespace shoal {

struct ExportedModel {
  ExportedModel(Recipe asked, Reporter& reporter);

  // One of `weights` as the adapter knows it. Its memory is given back when the result is dropped.
  HostTensor unmerged(const std::string& name) const;
  // The same with the adapter's change added.
  HostTensor merged(const std::string& name) const;

  // As typed, for messages.
  const std::string& name() const { return recipe.model; }

  Recipe recipe;
  ModelSource source;
  ModelDescription description;
  Model model;
  NamedTensors weights;            // under the model's names
  std::optional<Adapter> adapter;  // likewise
  std::optional<DType> quantized;  // of the base under the adapter
  std::unique_ptr<Backend> backend;
};

// ExportedModel::merged, as the writers must call it: it also reports progress, and throws to stop them.
using ExportReader = std::function<HostTensor(const std::string& name)>;

// The weights are read twice: to see what a type would lose of them, and to write them.
struct ExportPasses {
  ExportReader measuring;
  ExportReader writing;
  std::function<void()> check;  // throws to stop other long work
};

// Writes and syncs a file, or the files of a folder that is empty.
using ExportWriter = std::function<ExportOutcome(FileSystem&, const Path&, const ExportPasses&)>;

}  // namespace shoal
