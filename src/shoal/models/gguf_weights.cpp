#include "shoal/models/gguf_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "shoal/base/error.h"
#include "shoal/models/family.h"
#include "shoal/models/tables.h"
#include "shoal/nn/lora.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// A parameter's name in GgufNames' terms.
struct NameKey {
  explicit NameKey(std::string_view name) {
    for (const auto range : std::views::split(name, '.')) {
      const std::string part(range.begin(), range.end());
      if (part.find_first_not_of("0123456789") != std::string::npos) {
        key += key.empty() ? part : "." + part;
      } else if (block.empty()) {
        block = "blk." + part + ".";
        key.clear();
      } else {
        is_expert = true;
      }
    }
  }

  // With their whole names; none if `names` has none.
  std::vector<GgufPlace> places_in(const GgufNames& names) const {
    const size_t dot = std::min(key.rfind('.'), key.size());
    const bool is_own = names.contains(key);
    const auto found = names.find(is_own ? key : key.substr(0, dot));
    if (found == names.end()) return {};
    std::vector<GgufPlace> places = found->second;
    for (GgufPlace& place : places) place.name = block + place.name + (is_own ? "" : key.substr(dot));
    return places;
  }

  std::string block;  // "blk.3.", or empty outside the blocks
  std::string key;
  bool is_expert = false;
};

// llama.cpp's norms all multiply by their weights themselves.
bool lacks_one(const Parameter& parameter) {
  return parameter.name.ends_with("norm.weight") && parameter.init_mean == 0;
}

HostTensor mapped_values(const HostTensor& tensor, float (*function)(float)) {
  std::vector<float> values = float_values(tensor);
  std::ranges::transform(values, values.begin(), function);
  return tensor_of_floats(tensor.shape, std::move(values));
}

HostTensor each_transposed(const HostTensor& tensor, int64_t matrices) {
  std::vector<HostTensor> parts;
  parts.reserve(matrices);
  for (int64_t i = 0; i < matrices; ++i) parts.push_back(transpose_of(part_of_rows(tensor, i, matrices)));
  return joined_rows(parts);
}

std::vector<int64_t> inverse_order(const std::vector<int64_t>& order) {
  std::vector<int64_t> inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Shape shape_in_place(const GgufPlace& place, Shape shape, bool is_transposed) {
  if (is_transposed) std::ranges::reverse(shape);
  if (!place.rows.empty()) shape[0] = std::ssize(place.rows);
  if (place.shape.empty()) return shape;
  Shape own = place.shape;
  own[0] = 1;
  own[0] = element_count(shape) / element_count(own);
  return own;
}

// Some rows of the parameter, from what their place holds.
HostTensor rows_from_place(const GgufPlace& place, const Parameter& parameter, const Shape& shape,
                           HostTensor stored) {
  using Sources = std::vector<HostTensor>;
  const DType floating = has_blocks(stored.dtype) ? DType::f32 : stored.dtype;
  if (place.turns_stack) {
    const int64_t matrices = stored.shape[0];
    return derived(floating, shape, {stored},
                   [=](const Sources& from) { return each_transposed(from[0], matrices); });
  }
  if (parameter.role == Parameter::Role::transposed)
    return derived(floating, shape, {stored}, [](const Sources& from) { return transpose_of(from[0]); });
  if (place.is_log_rate)
    return derived(DType::f32, shape, {stored}, [](const Sources& from) {
      return mapped_values(from[0], [](float x) { return std::log(-x); });
    });
  if (lacks_one(parameter))
    return derived(DType::f32, shape, {stored},
                   [](const Sources& from) { return mapped_values(from[0], [](float x) { return x - 1; }); });
  if (shape.back() % block_size(stored.dtype) != 0)
    return derived(DType::f32, shape, {stored},
                   [](const Sources& from) { return from[0].copied_as(DType::f32); });
  stored.shape = shape;
  if (place.columns.empty()) return stored;
  const std::vector<int64_t> order = inverse_order(place.columns);
  return derived(picked_type(stored.dtype, order), shape, {stored},
                 [=](const Sources& from) { return picked_columns(from[0], order); });
}

class GgufUnpacker {
 public:
  GgufUnpacker(const Model& model, NamedTensors tensors, std::string where)
      : model_(model),
        form_(model.config().family->gguf_form()),
        tensors_(std::move(tensors)),
        where_(std::move(where)) {}

  NamedTensors weights() {
    NamedTensors weights;
    for (const Parameter& parameter : model_.parameters().base) {
      if (!stored_shape(model_, parameter).empty()) weights[parameter.name] = weight_of(parameter);
    }
    for (const auto& [name, tensor] : tensors_) {
      if (!taken_.contains(name) && !is_spare(name))
        fail_input("{} has the tensor {}, for which shoal's {} has no place", where_, name,
                   model_.config().model_type);
    }
    return weights;
  }

 private:
  // What the settings stand for, a layer for multi-token prediction, and weights of keys that are borrowed.
  bool is_spare(const std::string& name) const {
    if (name.starts_with("rope_") || form_.constants.contains(name)) return true;
    if (!name.starts_with("blk.")) return false;
    const size_t block = std::strtoul(name.c_str() + 4, nullptr, 10);
    return block >= model_.config().layers.size() ||
           (model_.config().layers[block].attention.lender && name.find(".attn_") != std::string::npos);
  }

  HostTensor weight_of(const Parameter& parameter) {
    const NameKey key(name_in_base(parameter));
    std::vector<GgufPlace> places = key.places_in(form_.names);
    if (places.empty())
      fail_input("{}: llama.cpp's {} has no {}", where_, form_.architecture, parameter.name);
    if (const auto older = key.places_in(form_.older_names);
        !older.empty() && tensors_.contains(older[0].name))
      places = older;
    const Shape whole = stored_shape(model_, parameter);
    std::vector<HostTensor> parts;
    std::vector<int64_t> rows;
    for (const GgufPlace& place : places) {
      Shape shape = whole;
      if (!place.rows.empty()) shape[0] = std::ssize(place.rows);
      const Shape in_file = shape_in_place(place, whole, parameter.role == Parameter::Role::transposed);
      parts.push_back(rows_from_place(place, parameter, shape, take(place.name, in_file, key.is_expert)));
      rows.insert(rows.end(), place.rows.begin(), place.rows.end());
    }
    if (rows.empty()) return parts[0];
    return derived(joined_type(parts), whole, parts,
                   [order = inverse_order(rows)](const std::vector<HostTensor>& from) {
                     return picked_rows(joined_rows(from), order);
                   });
  }

  // Parameters are declared in the order of the rows that they have in a tensor.
  HostTensor take(const std::string& name, const Shape& shape, bool is_expert) {
    const std::string holder = gguf_holder_of(name, tensors_);
    if (!tensors_.contains(holder))
      fail_input("{} lacks the tensor {}, which its settings call for", where_, name);
    const HostTensor* tensor = &tensors_.at(holder);
    const int64_t count = element_count(shape);
    const int64_t all = element_count(tensor->shape);
    int64_t& taken = taken_[holder];
    const int64_t stacked = is_expert ? model_.config().experts : 1;
    const bool fits = holder == name ? all == count * stacked : taken + count <= all;
    if (!fits ||
        (tensor->shape.back() != shape.back() && (shape.size() > 1 || holder == name) && count != shape[0])) {
      fail_input("{}: {} has the shape {}, but the settings call for {}{}", where_, holder,
                 to_string(tensor->shape), is_expert ? fmt::format("{} of ", stacked) : "", to_string(shape));
    }
    if (count % block_size(tensor->dtype) != 0)
      fail_input("{}: {} cannot be stored as {}", where_, holder, name_of(tensor->dtype));
    HostTensor part = rows_of({tensor->dtype,
                               {all / block_size(tensor->dtype), block_size(tensor->dtype)},
                               tensor->bytes,
                               tensor->owner},
                              taken / block_size(tensor->dtype), count / block_size(tensor->dtype));
    part.shape = shape;
    taken += count;
    return part;
  }

  const Model& model_;
  GgufForm form_;
  NamedTensors tensors_;
  std::string where_;
  std::map<std::string, int64_t> taken_;  // elements of each tensor so far
};

}  // namespace

HostTensor GgufPart::laid_out(const HostTensor& values) const {
  if (parameter->role == Parameter::Role::transposed) return transpose_of(values);
  HostTensor own = place->rows.empty() ? computed(values) : picked_rows(values, place->rows);
  if (!place->columns.empty()) return picked_columns(own, place->columns);
  if (place->turns_stack) return each_transposed(own, shape_in_place(*place, values.shape, false)[0]);
  if (place->is_log_rate) return mapped_values(own, [](float x) { return -std::exp(x); });
  return lacks_one(*parameter) ? mapped_values(own, [](float x) { return x + 1; }) : own;
}

std::vector<GgufWeight> gguf_weights(const Model& model, const GgufForm& form) {
  std::vector<GgufWeight> weights;
  std::map<std::string, size_t> indices;
  const auto add = [&](const Parameter& parameter, const std::string& name) {
    const NameKey key(name);
    const std::vector<GgufPlace> places = key.places_in(form.names);
    if (places.empty())
      fail_input("llama.cpp's {} has no place for {}; --format hf has", form.architecture, name);
    for (const GgufPlace& place : places) {
      const auto [index, is_new] = indices.emplace(place.name, weights.size());
      if (is_new) {
        Shape shape = shape_in_place(place, parameter.shape, parameter.role == Parameter::Role::transposed);
        if (key.is_expert) shape.insert(shape.begin(), model.config().experts);
        weights.push_back({place.name, shape});
      }
      weights[index->second].parts.push_back({&parameter, std::make_shared<GgufPlace>(place)});
    }
  };
  for (const Parameter& parameter : model.parameters().base) add(parameter, parameter.name);
  if (form.needs_head && model.config().tied) add(model.head(), std::string(kHeadPath) + ".weight");
  return weights;
}

std::set<std::string> layers_unadapted_in_gguf(const Model& model) {
  const GgufForm form = model.config().family->gguf_form();
  std::set<std::string> names;
  for (const LinearSite& site : model.parameters().linears) {
    for (const GgufPlace& place : NameKey(name_in_base(*site.weight)).places_in(form.names)) {
      if (!form.takes_adapter(place.name)) names.insert(site.last_name());
    }
  }
  return names;
}

std::string gguf_holder_of(const std::string& name, const NamedTensors& tensors) {
  constexpr auto kJoined =
      std::to_array<std::pair<std::string_view, std::string_view>>({{".attn_q.", ".attn_qkv."},
                                                                    {".attn_k.", ".attn_qkv."},
                                                                    {".attn_v.", ".attn_qkv."},
                                                                    {".attn_qkv.", ".attn_qkv_gate."},
                                                                    {".attn_gate.", ".attn_qkv_gate."},
                                                                    {".ssm_beta.", ".ssm_beta_alpha."},
                                                                    {".ssm_alpha.", ".ssm_beta_alpha."},
                                                                    {".ffn_gate_exps.", ".ffn_gate_up_exps."},
                                                                    {".ffn_up_exps.", ".ffn_gate_up_exps."}});
  for (const auto& [part, whole] : kJoined) {
    const size_t at = name.find(part);
    if (at == std::string::npos || tensors.contains(name)) continue;
    std::string joined = std::string(name).replace(at, part.size(), whole);
    if (tensors.contains(joined)) return joined;
  }
  return name;
}

NamedTensors weights_from_gguf(const Model& model, const NamedTensors& tensors, const std::string& where) {
  return GgufUnpacker(model, tensors, where).weights();
}

}  // namespace shoal
