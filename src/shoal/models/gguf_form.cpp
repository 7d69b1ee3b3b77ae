#include "shoal/models/gguf_form.h"

#include <cstring>
#include <ranges>

#include "shoal/base/error.h"
#include "shoal/models/expert_stacks.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// "blk.3.", or empty outside the blocks; and the layer's key in GgufForm::names.
std::pair<std::string, std::string> block_and_key(std::string_view path) {
  std::string block;
  std::string key;
  for (const auto range : std::views::split(path, '.')) {
    const std::string part(range.begin(), range.end());
    if (part.find_first_not_of("0123456789") != std::string::npos) {
      key += key.empty() ? part : "." + part;
    } else if (block.empty()) {
      block = "blk." + part + ".";
      key.clear();
    }
  }
  return {block, key};
}

// transformers rotates element i of a head with element i + size / 2.
HostTensor with_rotary_pairs_adjacent(const HostTensor& tensor, size_t head_size) {
  const size_t size = tensor.bytes.size() / tensor.shape[0];
  const auto bytes = std::make_shared<std::string>();
  for (size_t row = 0; row < tensor.shape[0]; ++row) {
    const size_t in_head = row % head_size;
    bytes->append(
        tensor.bytes.substr((row - in_head + in_head / 2 + in_head % 2 * (head_size / 2)) * size, size));
  }
  return {tensor.dtype, tensor.shape, *bytes, bytes};
}

HostTensor plus_one(const HostTensor& tensor) {
  std::vector<float> values = float_values(tensor);
  for (float& value : values) ++value;
  return tensor_of_floats(tensor.shape, std::move(values));
}

std::function<HostTensor(const HostTensor&)> layout_of(const Parameter& parameter, const std::string& layer,
                                                       const GgufForm& form) {
  if (parameter.role == Parameter::Role::transposed) return transpose_of;
  if (form.adds_one_to_norms && layer.ends_with("_norm")) return plus_one;
  if (form.paired_head_size == 0 || (layer != "attn_q" && layer != "attn_k")) return std::identity();
  return [size = form.paired_head_size](const HostTensor& values) {
    return with_rotary_pairs_adjacent(values, size);
  };
}

}  // namespace

void GgufForm::set_attention(int64_t heads, int64_t kv_heads, int64_t head_dim) {
  settings.insert({{"attention.head_count", heads},
                   {"attention.head_count_kv", kv_heads},
                   {"attention.key_length", head_dim},
                   {"attention.value_length", head_dim}});
}

std::vector<GgufWeight> gguf_weights(const Model& model, const GgufForm& form) {
  std::vector<GgufWeight> weights;
  std::map<std::string, size_t> places;
  for (const Parameter& parameter : model.parameters().base) {
    const size_t last_dot = parameter.name.rfind('.');
    const auto [block, key] = block_and_key(std::string_view(parameter.name).substr(0, last_dot));
    if (key != kHeadPath && !form.names.contains(key)) fail("{} has no name in GGUF", parameter.name);
    const std::vector<std::string> layers =
        key == kHeadPath ? std::vector<std::string>{"output"} : form.names.at(key);
    for (size_t part = 0; part < layers.size(); ++part) {
      const auto [place, is_new] =
          places.emplace(block + layers[part] + parameter.name.substr(last_dot), weights.size());
      if (is_new) {
        Shape shape = parameter.shape;
        if (parameter.role == Parameter::Role::transposed) std::ranges::reverse(shape);
        shape[0] /= std::ssize(layers);
        if (layers[part].ends_with("_exps")) shape.insert(shape.begin(), model.config().experts);
        weights.push_back({place->first, shape});
      }
      const auto own_rows = [part, parts = layers.size()](const HostTensor& values) {
        return part_of_rows(values, part, parts);
      };
      weights[place->second].parts.push_back(
          {&parameter, layers.size() > 1 ? own_rows : layout_of(parameter, layers[part], form)});
    }
  }
  return weights;
}

}  // namespace shoal
