// A model's parameters, under their Hugging Face names. Layers declare them; values are given afterwards,
// so a model can be built from its config alone.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shoal/ops/tape.h"

namespace shoal {

// What tensor parallelism deals out when it splits a weight. `all_heads` is queries, keys and values at once.
enum class Divides : uint8_t { nothing, vocabulary, query_heads, kv_heads, all_heads, inner_width, outputs };

// Megatron's split: the layers that widen give each rank some outputs, and the one after takes those inputs.
struct Split {
  Divides divides = Divides::nothing;
  bool of_inputs = false;
  int64_t parts = 1;  // of a fused layer, whose outputs are so many equal runs that are each split alike
};

struct Parameter {
  // What precision and quantisation may do to it.
  enum class Role : uint8_t {
    exact,       // stays f32: norms, biases and routers
    table,       // an embedding or the head, which four bits would harm too much
    matrix,      // [out, in]
    transposed,  // [in, out]
  };

  enum class Quantizing : uint8_t {
    any,
    as_stored,  // so few of its rows are read that it had better stay in its file
    never,      // an operation reads it in parts
  };

  std::string name;
  Shape shape;
  float init_mean = 0;
  float init_stddev = 0;
  Role role = Role::matrix;
  // One of the base's, of which the adapter has its own version: its name is then a saved_weight_name.
  bool is_replaced = false;
  bool is_buffer = false;  // stored with the weights, and reached by no gradient
  Quantizing quantizing = Quantizing::any;
  Split split;  // of a vector that is no linear layer's

  std::optional<Region> region;  // the part that this rank loads, if not all
  Var held;                      // that part
  Var var;                       // what the forward pass reads: the same, unless it is gathered from parts
  // Present only if the parameter trains: f32, or bf16 if lean. It is held.value if that has its type.
  Tensor master;

  PartOf part() const { return region ? PartOf{shape, *region} : PartOf{}; }

  bool trains() const { return static_cast<bool>(master); }
};

// What one adapter does to a layer: see AdapterLayer. Those that it lacks are null. Layers may share them.
struct LoraParameters {
  Parameter* a = nullptr;
  Parameter* b = nullptr;
  float scale = 1;
  Parameter* magnitudes = nullptr;
  Parameter* rows = nullptr;
  std::vector<int32_t> tokens;  // whose rows those are

  mutable Tensor squared_norms;  // DoRA's, kept from the first pass if the adapter is frozen
};

// A linear layer, an embedding or the head, as adapters and meshes see it. Tables count as [outputs, inputs].
struct LinearSite {
  std::string path;
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;
  Split split;
  int64_t expert = -1;  // of its mixture, if it is in one
  std::vector<LoraParameters> adapters;
  bool skips_bias = false;  // its outputs are summed with others that have the bias in them
  bool is_embedding = false;
  Group summed_over;              // the ranks that each have a term of its outputs, if there are several
  int64_t first_row = 0;          // of this rank's part of a table
  bool is_default_target = true;  // of LoRA
  int64_t first_input = 0;        // of this rank's, where ranks split them
  // Where the ranks that split its inputs gather them, and split its outputs instead: each one's inputs.
  Group gathered_over;
  std::vector<Range> input_shares;

  std::string last_name() const { return path.substr(path.rfind('.') + 1); }
  bool transposed() const { return weight->role == Parameter::Role::transposed; }
  bool is_router() const { return weight->role == Parameter::Role::exact; }
  int64_t inputs() const { return weight->shape[transposed() ? 0 : 1]; }
  int64_t outputs() const { return weight->shape[transposed() ? 1 : 0]; }
};

// What a block keeps of a sequence: keys and values, or a recurrent layer's state, which counts as one head.
// It has no heads if it keeps nothing.
struct AttentionSite {
  std::string path;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t window = 0;                    // 0 for full attention
  std::array<int64_t, 2> state_sizes{};  // in f32: of a convolution, and of a scan
  std::optional<int64_t> lender;         // the block whose keys and values it reads, so that it keeps none
  // Its one cached key serves as its value too. Without a cache, each query head comes with its own of both.
  bool is_latent = false;

  bool is_recurrent() const { return state_sizes[0] > 0; }
};

struct MixtureSite {
  std::string path;  // of the experts
  const LinearSite* router = nullptr;
  int64_t top_k = 0;
  std::vector<const LinearSite*> gate, up, down;  // each expert's; `up` is empty if they are not gated
};

// An entry of Pass::shared, in the pass's precision.
struct SharedSite {
  std::string name;
  int64_t width = 0;
  int64_t maker = -1;  // a block, or -1 for the embedding
  int64_t last_reader = 0;
  bool has_kv_heads = false;  // the maker's, which `model` may split

  bool crosses(int64_t block) const { return maker < block && last_reader >= block; }  // into it
};

// All that a model's layers have declared, in order. Layers point into it, so entries never move.
struct ParameterSet {
  std::deque<Parameter> base;
  std::deque<Parameter> adapters;
  std::deque<LinearSite> linears;
  std::deque<LinearSite> tables;  // the tokens' embedding first, and the head last
  std::deque<AttentionSite> attentions;
  std::deque<MixtureSite> mixtures;
  std::vector<SharedSite> shared;
  size_t adapter_count = 0;
  // Checksums of what changes the arithmetic and is no weight, such as the norms' epsilon, by name.
  std::map<std::string, uint64_t> constants;

  // Whether both the tokens' embedding and the head use it.
  bool is_tied(const Parameter& parameter) const;
};

// A place in the tree of parameter names.
class Scope {
 public:
  Scope(ParameterSet& set, std::string path, float init_stddev)
      : set_(&set), path_(std::move(path)), init_stddev_(init_stddev) {}

  Scope operator/(std::string_view name) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }
  // The same place, with fresh matrices drawn `factor` times as wide.
  Scope scaled(float factor) const { return {*set_, path_, init_stddev_ * factor}; }

  const std::string& path() const { return path_; }
  ParameterSet& set() const { return *set_; }

  Parameter& matrix(int64_t rows, int64_t columns, Parameter::Role role) const;  // "weight"
  Parameter& vector(std::string_view name, int64_t size, float init) const;
  Parameter& buffer(std::string_view name, int64_t size, float init) const;
  Parameter& array(std::string_view name, Shape shape, float init, float stddev) const;
  // See ParameterSet::constants. Only four digits count, so that other machines agree.
  void declare_constant(const std::string& name, const std::vector<float>& values) const;

 private:
  ParameterSet* set_;
  std::string path_;
  float init_stddev_;
};

struct Placement {
  DType precision = DType::f32;
  bool trains = false;
  std::optional<DType> quantized;  // for frozen parameters
  bool lean = false;               // a trained matrix is held in bf16 alone, whatever the precision
};

DType master_type(const Parameter& parameter, Placement placement);

// How a parameter that is stored as `stored` is held, if that is quantised. Blocks stay as they are, unless
// the placement asks for fewer bits.
std::optional<DType> quantized_type(const Parameter& parameter, DType stored, Placement placement);

// `given` has the values of the parameter's region. A frozen parameter may go on reading them where they lie.
void load_parameter(Backend& backend, Parameter& parameter, const HostTensor& given, Placement placement);

// Fresh values, which depend only on the seed and the parameter's name.
void initialize_parameter(Backend& backend, Parameter& parameter, uint64_t seed, Placement placement);

}  // namespace shoal
