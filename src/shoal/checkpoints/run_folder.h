// The folder that a training run writes into.
#pragma once

#include <functional>

#include "shoal/base/file_lock.h"
#include "shoal/base/files.h"

namespace shoal {

// Where things are in a run folder. Reading them needs no lock.
struct RunPaths {
  Path root;

  Path recipe() const { return root / "recipe.toml"; }
  Path metrics() const { return root / "metrics.jsonl"; }
  Path inputs() const { return root / "inputs.json"; }
  Path held_out() const { return root / "valid.jsonl"; }
  // Exists only while the run's last step is one at which it has diverged.
  Path divergence() const { return root / "diverged.json"; }
  // What DPO's reference makes of each answer.
  Path reference_scores() const { return root / "reference.jsonl"; }
  Path tensorboard() const { return root / "tensorboard"; }
  Path checkpoints() const { return root / "checkpoints"; }
  // While a cluster trains, a checkpoint that may be newer than those.
  Path snapshots() const { return root / "cluster_snapshots"; }
  // Config, tokenizer and template, once per run: what a checkpoint needs besides its tensors to be a model.
  Path model_files() const { return root / "model_files"; }
  // Exists only while the run is finished.
  Path model() const { return root / "model"; }
};

bool is_run_folder(const Path& path);

// The right to write a run, held until this is destroyed or the process dies.
class RunFolder {
 public:
  // Writes and syncs (write_atomically, write_model_weights) files in the empty folder it is given.
  using Fill = std::function<void(const Path& folder)>;

  // Makes the folder if need be. Throws InputError if another command holds it (naming that one), or if it
  // has files in it and is not a run.
  RunFolder(FileSystem& files, const Path& root);

  const RunPaths& paths() const { return paths_; }

  // Throws InputError, naming them, if a file or folder of the run has parts that the run did not write, or
  // that were edited since. Whatever replaces or removes one checks so first.
  void check_replaceable(const Path& path) const;

  // After a kill at any instant the folder has all of its old content, or all of the new, or is absent.
  void publish_model(const Fill& fill);
  void publish_model_files(const Fill& fill);
  // For a file or folder that `change` writes in place.
  void rewrite(const Path& path, const std::function<void()>& change);
  // For a change to a file of the run's own in `folder`, which leaves the other files as they are.
  void amend(const Path& folder, const std::function<void()>& change);

  // Whether model/ has weights in it.
  bool has_model() const;
  // Removes model/, if it exists, in one step. For a finished run that is given more steps.
  void retire_model();

  // Removes what a start that failed has left, and the folder too if it was made here and has nothing else.
  void remove_if_new();

 private:
  void publish(const Path& target, const Fill& fill);
  std::vector<std::string> foreign_parts(const Path& path) const;

  FileSystem& files_;
  RunPaths paths_;
  bool is_new_;
  FileLock lock_;
};

}  // namespace shoal
