#include "shoal/export/gguf_tensors.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

GgufType gguf_type_for(const Model& model, const Parameter& parameter, GgufType wanted) {
  const bool is_head = &parameter == &model.head();
  const bool is_of_positions =
      parameter.role == Parameter::Role::table && !is_head && &parameter != &model.token_table();
  if (parameter.role == Parameter::Role::exact || is_of_positions) return GgufType::f32;
  if (is_head && wanted == GgufType::q4_0) wanted = GgufType::q8_0;
  return gguf_type_for_rows(wanted, parameter.shape[parameter.role == Parameter::Role::transposed ? 0 : 1]);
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
            const GgufType type = gguf_type_for(model.model, parameter, wanted);
            if (const std::optional<DType> floating = floating_type_of(type))
              return rounding_error(values, *floating);
            return block_rounding_error(
                parameter.role == Parameter::Role::transposed ? transpose_of(values) : values, type);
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

std::vector<GgufTensor> gguf_tensors(const ExportedModel& model, GgufType type, const ExportReader& read) {
  std::vector<GgufTensor> tensors;
  const GgufForm form = gguf_form_of(model);
  if (!form.frequency_divisors.empty()) {
    const Shape shape = {std::ssize(form.frequency_divisors)};
    const auto values = [shape, divisors = form.frequency_divisors] {
      return tensor_of_floats(shape, divisors);
    };
    tensors.push_back({"rope_freqs.weight", GgufType::f32, shape, {values}});
  }
  for (const GgufWeight& weight : gguf_weights(model.model, form)) {
    tensors.push_back(
        {weight.name, gguf_type_for(model.model, *weight.parts[0].parameter, type), weight.shape});
    for (const GgufPart& part : weight.parts)
      tensors.back().parts.emplace_back([&read, part] { return part.laid_out(read(part.parameter->name)); });
  }
  return tensors;
}

}  // namespace shoal
