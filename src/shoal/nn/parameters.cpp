#include "shoal/nn/parameters.h"

#include <fmt/format.h>

#include <algorithm>

#include "shoal/base/hash.h"
#include "shoal/formats/safetensors.h"
#include "shoal/nn/quantization.h"

namespace shoal {
namespace {

DType working_type(const Parameter& parameter, Placement placement) {
  if (parameter.role == Parameter::Role::exact) return DType::f32;
  return placement.lean ? DType::bf16 : placement.precision;
}

void place(Backend& backend, Parameter& parameter, const Tensor& exact, Placement placement) {
  parameter.var = {backend.as_type(exact, working_type(parameter, placement))};
  parameter.master = placement.trains ? exact : Tensor{};
  if (placement.trains)
    parameter.var.grad = std::make_shared<Gradient>(backend.zeros(DType::f32, exact.shape()));
  parameter.held = parameter.var;
}

}  // namespace

DType master_type(const Parameter& parameter, Placement placement) {
  return placement.lean ? working_type(parameter, placement) : DType::f32;
}

bool ParameterSet::is_tied(const Parameter& parameter) const {
  const auto uses = [&](const LinearSite& site) {
    return site.weight == &parameter || std::ranges::any_of(site.adapters, [&](const LoraParameters& own) {
             return own.a == &parameter || own.b == &parameter || own.rows == &parameter;
           });
  };
  return uses(tables.front()) && uses(tables.back());
}

Scope Scope::operator/(std::string_view name) const {
  return {*set_, (path_.empty() ? "" : path_ + ".").append(name), init_stddev_};
}

Parameter& Scope::matrix(int64_t rows, int64_t columns, Parameter::Role role) const {
  return set_->base.emplace_back(Parameter{(*this / "weight").path_, {rows, columns}, 0, init_stddev_, role});
}

Parameter& Scope::vector(std::string_view name, int64_t size, float init) const {
  return array(name, {size}, init, 0);
}

Parameter& Scope::buffer(std::string_view name, int64_t size, float init) const {
  Parameter& parameter = vector(name, size, init);
  parameter.is_buffer = true;
  return parameter;
}

Parameter& Scope::array(std::string_view name, Shape shape, float init, float stddev) const {
  return set_->base.emplace_back(
      Parameter{(*this / name).path_, std::move(shape), init, stddev, Parameter::Role::exact});
}

void Scope::declare_constant(const std::string& name, const std::vector<float>& values) const {
  uint64_t& sum = set_->constants[name];
  sum = checksum(fmt::format("{:.4g}", fmt::join(values, ",")), sum);
}

std::optional<DType> quantized_type(const Parameter& parameter, DType stored, Placement placement) {
  using enum Parameter::Quantizing;
  if (placement.trains || parameter.role == Parameter::Role::exact || parameter.quantizing == never)
    return std::nullopt;
  std::optional<DType> asked = parameter.quantizing == any ? placement.quantized : std::nullopt;
  if (asked && parameter.role == Parameter::Role::table) asked = DType::int8;
  if (has_blocks(stored) && (asked != DType::int4 || block_format(stored).bits <= 4)) return stored;
  return asked;
}

void load_parameter(Backend& backend, Parameter& parameter, const HostTensor& given, Placement placement) {
  const HostTensor values = computed(given);
  if (placement.trains) {
    place(backend, parameter, backend.upload(values, master_type(parameter, placement)), placement);
  } else if (const std::optional<DType> type = quantized_type(parameter, values.dtype, placement)) {
    parameter.held = parameter.var = {quantize_weight(backend, parameter, values, *type)};
  } else if (parameter.role == Parameter::Role::exact && values.dtype != DType::f32) {
    // Sharing would keep bf16, and operations take these as f32.
    parameter.held = parameter.var = {backend.upload(values, DType::f32)};
  } else {
    parameter.held = parameter.var = {backend.share(values, working_type(parameter, placement))};
  }
  // Even values of the right type are copied if their file leaves them unaligned.
  release_pages(values);
}

void initialize_parameter(Backend& backend, Parameter& parameter, uint64_t seed, Placement placement) {
  const Tensor values = backend.empty(master_type(parameter, placement),
                                      parameter.region ? shape_of(*parameter.region) : parameter.shape);
  backend.run(op::Fill{parameter.init_mean, parameter.init_stddev, checksum(parameter.name, seed), values,
                       parameter.part()});
  place(backend, parameter, values, placement);
}

}  // namespace shoal
