#include "shoal/export/gguf_tensors.h"

#include <algorithm>

#include "shoal/backends/cpu/block_rounding.h"
#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/export/gguf_settings.h"
#include "shoal/export/layerwise_run.h"
#include "shoal/export/storage.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// Gathers the products of each layer's inputs, a block at a time, as the writing reaches it. A layer's
// experts share theirs, since each alone sees too few.
class Calibration {
 public:
  Calibration(const ExportedModel& model, std::span<const Example> examples)
      : run_(
            model.description.config, [&model](const std::string& name) { return model.merged(name); },
            examples, threads_of(model.recipe),
            [this](Backend& backend, const std::vector<std::string>& weights, const Tensor& x) {
              add(backend, weights, x);
            }) {}

  // Null for a weight that is multiplied by nothing, or by what is not finite. Stages must be asked for in
  // order.
  const InputFactor* factor_for(BlockRounder& rounder, const GgufPart& part) {
    const int64_t stage = run_.stage_of(part.parameter->name);
    for (; stage_ < stage; run_.run_through(++stage_)) inputs_.clear();
    const auto found = inputs_.find(part.parameter->name);
    if (found == inputs_.end() || part.place->turns_stack) return nullptr;
    Inputs& inputs = *found->second;
    if (const Tensor sums = std::exchange(inputs.products, {}))
      inputs.factor = rounder.factor_of(sums, inputs.rows, part.place->columns);
    return inputs.factor ? &*inputs.factor : nullptr;
  }

 private:
  struct Inputs {
    Tensor products;
    int64_t rows = 0;
    std::optional<InputFactor> factor;
  };

  void add(Backend& backend, const std::vector<std::string>& weights, const Tensor& x) {
    if (!inputs_.contains(weights[0])) {
      const auto fresh =
          std::make_shared<Inputs>(Inputs{backend.zeros(DType::f32, {x.columns(), x.columns()})});
      for (const std::string& name : weights) inputs_[name] = fresh;
    }
    Inputs& inputs = *inputs_.at(weights[0]);
    inputs.rows += x.rows();
    // A weight's gradient is dy' x.
    backend.run(
        op::LinearBackward{.x = x, .groups = {{inputs.products}}, .dy = x, .dgroups = {{inputs.products}}});
  }

  std::map<std::string, std::shared_ptr<Inputs>> inputs_;  // of the stage that was run last, by weight
  LayerwiseRun run_;
  int64_t stage_ = ParameterRule::kEmbedding - 1;
};

HostTensor in_rows_of(int64_t columns, HostTensor values) {
  if (values.shape.back() != columns) values = values.copied_as(DType::f32);
  values.shape = {element_count(values.shape) / columns, columns};
  return values;
}

class TensorRounder {
 public:
  TensorRounder(const ExportedModel& model, std::span<const Example> calibration, EarlierWeights before)
      : blocks_(threads_of(model.recipe)), before_(std::move(before)) {
    if (!calibration.empty()) calibration_.emplace(model, calibration);
  }

  HostTensor rounded(HostTensor values, const GgufPart& part, const std::string& name, DType type,
                     int64_t columns) {
    if (values.dtype == type) return values;
    if (!has_blocks(type)) {
      error += rounding_error(values, type);
      return values;
    }
    values = in_rows_of(columns, values);
    const std::optional<HostTensor> before = before_ ? before_(part.parameter->name) : std::nullopt;
    const bool is_random = before && before->shape == part.parameter->shape &&
                           blocks_.would_undo(values, in_rows_of(columns, part.laid_out(*before)), type);
    const std::optional<HostTensor> blocks =
        blocks_.rounded(values, type, calibration_ ? calibration_->factor_for(blocks_, part) : nullptr,
                        is_random ? std::optional(checksum(part.parameter->name)) : std::nullopt);
    if (!blocks)
      fail_input("the weights for {} are not finite, or are too large for 16 bits; did training diverge?",
                 name);
    error += blocks_.squared_difference(values, *blocks);
    return *blocks;
  }

  double error = 0;

 private:
  BlockRounder blocks_;
  EarlierWeights before_;
  std::optional<Calibration> calibration_;
};

StorageType gguf_storage(const ExportedModel& model, const std::string& type_name) {
  return {type_name, [&model, type = gguf_file_type(type_name).matrix](const std::string& name,
                                                                       const HostTensor& values) {
            const Parameter& parameter =
                *std::ranges::find(model.model.parameters().base, name, &Parameter::name);
            const bool is_exact = parameter.role == Parameter::Role::exact || name.ends_with(".wpe.weight");
            return has_blocks(type) || is_exact ? 0 : rounding_error(values, type);
          }};
}

}  // namespace

std::vector<StorageType> gguf_storage_types(const ExportedModel& model) {
  if (!model.recipe.gguf_type.empty()) return {gguf_storage(model, model.recipe.gguf_type)};
  // f16 before bf16, as llama.cpp rounds activations to the weights' type.
  return {gguf_storage(model, "f16"), gguf_storage(model, "bf16"), gguf_storage(model, "f32")};
}

double write_gguf_model(FileSystem& files, const Path& path, const ExportedModel& model,
                        const GgufMetadata& metadata, const GgufFileType& type,
                        std::span<const Example> calibration, const ExportReader& read) {
  const GgufForm form = gguf_form_of(model);
  std::vector<GgufTensor> tensors;
  for (const auto& [name, constant] : form.constants) {
    const Shape shape = {std::ssize(constant)};
    tensors.push_back(
        {name, DType::f32, shape, {[shape, values = constant] { return tensor_of_floats(shape, values); }}});
  }
  std::vector<GgufWeight> weights = gguf_weights(model.model, form);
  // A tied head's inputs are the last to be known.
  std::ranges::stable_partition(
      weights, [&](const GgufWeight& weight) { return weight.parts[0].parameter != &model.model.head(); });
  const std::vector<DType> types = gguf_tensor_types(model.model, weights, type);
  TensorRounder rounder(model, calibration, has_blocks(type.matrix) ? weights_before_tune(model) : nullptr);
  for (size_t i = 0; i < weights.size(); ++i) {
    const GgufWeight& weight = weights[i];
    tensors.push_back({weight.name, types[i], weight.shape});
    for (const GgufPart& part : weight.parts) {
      tensors.back().parts.emplace_back([&, own = types[i]] {
        return rounder.rounded(part.laid_out(read(part.parameter->name)), part, weight.name, own,
                               weight.shape.back());
      });
    }
  }
  write_gguf(files, path, metadata, tensors);
  return rounder.error;
}

}  // namespace shoal
