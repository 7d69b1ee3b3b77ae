#include "shoal/export/gguf_tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

#include "shoal/base/error.h"

namespace shoal {
namespace {

// By the path of a layer, without its numbers and without the part up to the block's number.
// clang-format off
constexpr auto kGgufLayerNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"lm_head", "output"},
    {"model.embed_tokens", "token_embd"},          {"transformer.wte", "token_embd"},
    {"model.norm", "output_norm"},                 {"transformer.ln_f", "output_norm"},
    {"input_layernorm", "attn_norm"},              {"ln_1", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},      {"ln_2", "ffn_norm"},
    {"self_attn.q_proj", "attn_q"},                {"transformer.wpe", "position_embd"},
    {"self_attn.k_proj", "attn_k"},                {"attn.c_attn", "attn_qkv"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},           {"attn.c_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},                     {"mlp.c_fc", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},                 {"mlp.c_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp"},                  {"block_sparse_moe.gate", "ffn_gate_inp"},
    {"mlp.experts.gate_proj", "ffn_gate_exps"},    {"block_sparse_moe.experts.w1", "ffn_gate_exps"},
    {"mlp.experts.up_proj", "ffn_up_exps"},        {"block_sparse_moe.experts.w3", "ffn_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},    {"block_sparse_moe.experts.w2", "ffn_down_exps"},
});
// clang-format on

// "blk.3.ffn_up_exps.weight"
struct GgufName {
  std::string block;  // "blk.3.", or empty
  std::string_view layer;
  std::string ending;

  std::string whole() const { return fmt::format("{}{}{}", block, layer, ending); }
};

GgufName gguf_name_of(const std::string& parameter) {
  const size_t last_dot = parameter.rfind('.');
  GgufName name{.ending = parameter.substr(last_dot)};
  std::string path;
  for (const auto range : std::views::split(std::string_view(parameter).substr(0, last_dot), '.')) {
    const std::string part(range.begin(), range.end());
    if (part.find_first_not_of("0123456789") != std::string::npos) {
      path += path.empty() ? part : "." + part;
    } else if (name.block.empty()) {
      name.block = "blk." + part + ".";
      path.clear();
    }
  }
  for (const auto& [ours, theirs] : kGgufLayerNames) {
    if (ours == path) name.layer = theirs;
  }
  if (name.layer.empty()) fail("{} has no name in GGUF", parameter);
  return name;
}

// The tensor's runs of `length` elements in a new order: run i of the result is run origin(i).
template <class Origin>
HostTensor with_runs_moved(const HostTensor& tensor, int64_t length, const Origin& origin) {
  const size_t size = length * size_of(tensor.dtype);
  const auto bytes = std::make_shared<std::string>(tensor.bytes.size(), '\0');
  for (size_t run = 0; run * size < bytes->size(); ++run)
    std::memcpy(bytes->data() + run * size, tensor.bytes.data() + origin(run) * size, size);
  return {tensor.dtype, tensor.shape, *bytes, bytes};
}

HostTensor transposed_matrix(const HostTensor& matrix) {
  const size_t rows = matrix.shape[0];
  const size_t columns = matrix.shape[1];
  HostTensor result = with_runs_moved(matrix, 1, [&](size_t i) { return i % rows * columns + i / rows; });
  std::ranges::reverse(result.shape);
  return result;
}

// transformers rotates element i of a head with element i + size / 2; llama.cpp's Llama rotates neighbours.
HostTensor with_rotary_pairs_adjacent(const HostTensor& tensor, size_t head_size) {
  return with_runs_moved(tensor, element_count(tensor.shape) / tensor.shape[0], [&](size_t row) {
    const size_t in_head = row % head_size;
    return row - in_head + in_head / 2 + in_head % 2 * (head_size / 2);
  });
}

GgufType gguf_type_for(const Parameter& parameter, const GgufName& name, bool is_tied, GgufType wanted) {
  if (parameter.role == Parameter::Role::exact || name.layer == "position_embd") return GgufType::f32;
  const bool is_head = name.layer == (is_tied ? "token_embd" : "output");
  if (is_head && wanted == GgufType::q4_0) wanted = GgufType::q8_0;
  return gguf_type_for_rows(wanted, parameter.shape[parameter.role == Parameter::Role::transposed ? 0 : 1]);
}

GgufTensor frequency_tensor(const std::vector<float>& divisors) {
  const HostTensor values{DType::f32,
                          {std::ssize(divisors)},
                          {reinterpret_cast<const char*>(divisors.data()), divisors.size() * sizeof(float)}};
  return {"rope_freqs.weight", GgufType::f32, values.shape, {[=] { return HostTensor(values); }}};
}

double block_rounding_error(const HostTensor& tensor, GgufType type) {
  constexpr size_t kAtOnce = kGgufBlockSize << 8;
  const size_t width = size_of(tensor.dtype);
  std::vector<float> values;
  double sum = 0;
  for (std::string_view rest = tensor.bytes; !rest.empty(); rest.remove_prefix(values.size() * width)) {
    values.resize(std::min(kAtOnce, rest.size() / width));
    convert_elements(rest.data(), tensor.dtype, values.data(), DType::f32, values.size());
    sum += gguf_block_error(type, values);
  }
  return sum;
}

StorageType gguf_storage(const ExportedModel& model, const std::string& type_name) {
  return {type_name,
          [&model, wanted = gguf_type_named(type_name)](const std::string& name, const HostTensor& values) {
            const Parameter& parameter =
                *std::ranges::find(model.model.parameters().base, name, &Parameter::name);
            const GgufType type =
                gguf_type_for(parameter, gguf_name_of(name), model.description.config.tied, wanted);
            if (const std::optional<DType> floating = floating_type_of(type))
              return rounding_error(values, *floating);
            return block_rounding_error(
                parameter.role == Parameter::Role::transposed ? transposed_matrix(values) : values, type);
          }};
}

}  // namespace

GgufType gguf_type_named(std::string_view name) {
  if (name == "f32") return GgufType::f32;
  if (name == "f16") return GgufType::f16;
  if (name == "bf16") return GgufType::bf16;
  if (name == "q8_0") return GgufType::q8_0;
  if (name == "q4_0") return GgufType::q4_0;
  fail_input("--gguf-type {} is not a type that shoal writes", name);
}

std::vector<StorageType> gguf_storage_types(const ExportedModel& model) {
  if (!model.recipe.gguf_type.empty()) return {gguf_storage(model, model.recipe.gguf_type)};
  // f16 before bf16, as llama.cpp rounds activations to the weights' type.
  return {gguf_storage(model, "f16"), gguf_storage(model, "bf16"), gguf_storage(model, "f32")};
}

std::vector<GgufTensor> gguf_tensors(const ExportedModel& model, const GgufSettings& settings, GgufType type,
                                     const ExportReader& read) {
  const ModelConfig& config = model.description.config;
  std::vector<GgufTensor> tensors;
  if (!settings.frequency_divisors.empty()) tensors.push_back(frequency_tensor(settings.frequency_divisors));
  std::map<std::string, size_t> places;  // a layer's experts share one tensor
  for (const Parameter& parameter : model.model.parameters().base) {
    const GgufName name = gguf_name_of(parameter.name);
    const bool is_transposed = parameter.role == Parameter::Role::transposed;
    const bool is_paired =
        settings.architecture == "llama" && (name.layer == "attn_q" || name.layer == "attn_k");
    const auto [place, is_new] = places.emplace(name.whole(), tensors.size());
    if (is_new) {
      Shape shape = parameter.shape;
      if (is_transposed) std::ranges::reverse(shape);
      if (name.layer.ends_with("_exps")) shape.insert(shape.begin(), config.mixture.experts);
      tensors.push_back({name.whole(), gguf_type_for(parameter, name, config.tied, type), shape});
    }
    tensors[place->second].parts.emplace_back([&, is_transposed, is_paired] {
      const HostTensor weight = read(parameter.name);
      if (is_transposed) return transposed_matrix(weight);
      return is_paired ? with_rotary_pairs_adjacent(weight, config.head_dim) : weight;
    });
  }
  return tensors;
}

}  // namespace shoal
