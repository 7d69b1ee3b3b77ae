// A forward pass over some examples that holds only one block's weights at a time.
#pragma once

#include <deque>

#include "shoal/export/exported_model.h"
#include "shoal/parallel/sharding_rules.h"

namespace shoal {

class LayerwiseRun {
 public:
  // Is told of the input, f32 [rows, inputs], that some weights were all multiplied by, under their names.
  using InputWatcher =
      std::function<void(Backend&, const std::vector<std::string>& weights, const Tensor& x)>;

  LayerwiseRun(const ModelConfig& config, ExportReader read, std::span<const Example> examples, int threads,
               InputWatcher watch = {});

  // The embedding is stage -1, then come the blocks, and the head is the last.
  int64_t stage_of(const std::string& weight) const;
  // Runs the stages up to that one. Of the head it runs only the norm, and keeps the weights.
  void run_through(int64_t stage);
  void run_all() { run_through(std::ssize(model_.blocks())); }

  // After the last stage: each pass's tokens, and the logits, [count, vocabulary], of some of them.
  std::vector<int64_t> pass_sizes() const;
  std::vector<float> logits(size_t pass, int64_t first, int64_t count);

 private:
  void load(int64_t stage);
  void note(const op::Operation& operation);
  void report_inputs();

  Model model_;
  ExportReader read_;
  InputWatcher watch_;
  std::unique_ptr<Backend> backend_;
  Tape tape_;
  std::vector<ParameterRule> rules_;
  std::deque<Pass> passes_;
  std::vector<Var> streams_;
  int64_t next_ = ParameterRule::kEmbedding;
  std::map<const Buffer*, std::string> names_;                       // of the weights that are loaded
  std::vector<std::pair<Tensor, std::vector<std::string>>> inputs_;  // of the pass that is running
};

}  // namespace shoal
