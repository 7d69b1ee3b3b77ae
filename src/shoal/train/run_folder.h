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
  Path tensorboard() const { return root / "tensorboard"; }
  Path checkpoints() const { return root / "checkpoints"; }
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

  // After a kill at any instant the folder has all of its old content or all of the new.
  void publish_model(const Fill& fill);
  void publish_model_files(const Fill& fill);

  // Removes model/, if it exists, in one step. For a finished run that is given more steps.
  void retire_model();

 private:
  FileSystem& files_;
  RunPaths paths_;
  FileLock lock_;
};

}  // namespace shoal
