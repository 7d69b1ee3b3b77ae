// A model in llama.cpp's terms: its architecture, its settings, and the names and layouts of its weights. One
// form serves to write a file and to read one.
#pragma once

#include <map>
#include <variant>

#include "shoal/models/model.h"
#include "shoal/nn/recurrent.h"

namespace shoal {

constexpr int64_t kGgufSigmoid = 2;  // as an expert_gating_func

// A tensor that holds a parameter, or some of its rows.
struct GgufPlace {
  std::string name;
  // The parameter's rows that it has, and its columns, in its own order. Empty for all, as they are.
  std::vector<int64_t> rows, columns;
  Shape shape;               // if it is not what that gives
  bool is_log_rate = false;  // it holds -exp(parameter)
  bool turns_stack = false;  // each matrix of `shape` is the transpose of its rows
};

using GgufSetting = std::variant<int64_t, double, bool, std::string, std::vector<int32_t>, std::vector<bool>>;
// By a layer's path, without its numbers and without the part up to the block's; the name then gets the
// parameter's ending. Or in the same way by a parameter's own path, with the whole name.
using GgufNames = std::map<std::string, std::vector<GgufPlace>>;

struct GgufForm {
  std::string architecture;
  // Keys below the architecture's name, but for the vocabulary, context, width and layer count.
  std::map<std::string, GgufSetting> settings;
  GgufNames names;
  GgufNames older_names;                                // in files that lack the first of those places
  std::map<std::string, std::vector<float>> constants;  // tensors that are no parameter's
  std::vector<std::string> unadapted;                   // tensors whose adapters llama.cpp passes over
  int64_t context = 0;        // less than the model's where llama.cpp lacks its sliding window
  bool needs_head = false;    // even if it is tied
  std::string unsupported;    // an option that llama.cpp would compute differently
  std::string approximation;  // what llama.cpp computes a little differently in every such model

  void set_attention(int64_t heads, int64_t kv_heads, int64_t head_dim);
  // The settings of a Mamba-2 layer or a delta net at that path, and the names of what nn::Recurrence
  // declares.
  void set_recurrence(const std::string& path, const nn::RecurrentConfig& config);
  void set_mamba2(const std::string& path, const nn::RecurrentConfig& config);
  // For a layer whose outputs are equal parts, which llama.cpp has apart.
  void split(const std::string& path, int64_t each, const std::vector<std::string>& parts);
  bool takes_adapter(const std::string& tensor) const;
  void refuse_if(bool differs, const std::string& option) {
    if (differs) unsupported = option;
  }
};

// first, first + 1, ...
std::vector<int64_t> index_run(int64_t first, int64_t count);

}  // namespace shoal
