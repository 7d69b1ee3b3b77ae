#include "shoal/hooks/rank_losses.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shoal/backends/xla/xla_backend.h"

namespace shoal {
namespace {

const float* floats_in(const HostTensor& tensor) {
  return reinterpret_cast<const float*>(tensor.bytes.data());
}

// In the backend's memory, which is aligned as other frameworks need if they are not to copy it.
HostTensor softmax_of_rows(Backend& backend, const HostTensor& logits) {
  std::vector<float> all(floats_in(logits), floats_in(logits) + element_count(logits.shape));
  for (int64_t index = 0; index < logits.shape[0]; ++index) {
    const std::span row = std::span(all).subspan(index * logits.shape[1], logits.shape[1]);
    const float most = std::ranges::max(row);
    for (float& value : row) value = std::exp(value - most);
    const float sum = std::accumulate(row.begin(), row.end(), 0.0F);
    for (float& value : row) value /= sum;
  }
  return backend.download(backend.upload_floats(all, logits.shape));
}

// From the gradient of the probabilities to that of the logits.
void back_through_softmax(const HostTensor& probabilities, std::vector<float>& gradient) {
  const int64_t width = probabilities.shape[1];
  for (int64_t first = 0; first < std::ssize(gradient); first += width) {
    const float* p = floats_in(probabilities) + first;
    float* g = gradient.data() + first;
    const double mean = std::inner_product(p, p + width, g, 0.0);
    for (int64_t i = 0; i < width; ++i) g[i] = p[i] * static_cast<float>(g[i] - mean);
  }
}

std::vector<float> scaled_floats(const HostTensor& values, double scale) {
  std::vector<float> scaled(element_count(values.shape));
  convert_elements(values.bytes.data(), values.dtype, scaled.data(), DType::f32, scaled.size());
  for (float& value : scaled) value *= static_cast<float>(scale);
  return scaled;
}

std::vector<TapOutline> outlines_in(const Pass& pass, const std::vector<Tap>& taps) {
  std::vector<TapOutline> outlines;
  outlines.reserve(taps.size());
  for (const Tap& tap : taps) outlines.push_back(tap.outline_in(pass));
  return outlines;
}

}  // namespace

RankLosses::RankLosses(const std::vector<AuxiliaryLoss>& losses, const ModelShard& shard, Handover& handover)
    : backend_(shard.backend()),
      xla_(dynamic_cast<XlaBackend*>(&backend_)),
      handover_(handover),
      counts_(shard.rank().index_along("model") == 0) {
  for (const AuxiliaryLoss& loss : losses) entries_.push_back({&loss, taps_of(loss, shard)});
}

void RankLosses::before_forward(Pass& pass) const {
  for (const Entry& entry : entries_) {
    for (const Tap& tap : entry.taps) {
      if (tap.is_activation()) pass.taps[tap.path];
    }
  }
}

void RankLosses::after_forward(Pass& pass, double share) {
  Shown shown;
  for (Entry& entry : entries_) {
    const bool seeds = entry.loss->weight != 0 && std::ranges::any_of(entry.taps, &Tap::takes_gradient);
    if (share == 0 || entry.taps.empty() || (!seeds && !counts_)) continue;
    if (xla_ != nullptr) {
      call_compiled(entry, pass, share);
    } else {
      compute(entry, pass, share, shown);
    }
  }
  // Only their gradients are still needed.
  for (auto& [path, tap] : pass.taps) tap.value = {};
}

void RankLosses::compute(Entry& entry, Pass& pass, double share, Shown& shown) {
  const AuxiliaryLoss& loss = *entry.loss;
  Activations activations;
  for (const Tap& tap : entry.taps) {
    const auto [place, is_new] = shown.try_emplace({tap.kind, tap.layer});
    if (is_new) place->second = backend_.download(tap.tensor_in(pass));
    if (is_new && tap.kind == Tap::Kind::router_probs)
      place->second = softmax_of_rows(backend_, place->second);
    activations.push_back(place->second);
  }
  const std::vector<TapOutline> outlines = outlines_in(pass, entry.taps);
  LossValue result;
  handover_.call([&] { result = loss.compute(outlines, activations); });
  if (counts_) entry.value += share * result.value;
  if (loss.weight == 0) return;

  if (result.gradients.size() > activations.size()) {
    fail_input("the loss '{}' gave {} gradients for {} activations", loss.name, result.gradients.size(),
               activations.size());
  }
  for (size_t i = 0; i < result.gradients.size(); ++i) {
    const Tap& tap = entry.taps[i];
    const HostTensor& given = result.gradients[i];
    if (!tap.takes_gradient || given.shape.empty()) continue;
    if (given.shape != activations[i].shape || given.dtype == DType::i32 || is_quantized(given.dtype) ||
        given.bytes.size() != byte_size_of(given.dtype, given.shape)) {
      fail_input("the loss '{}' gave a gradient of {} {} for {}, which is f32 {}", loss.name,
                 name_of(given.dtype), to_string(given.shape), loss.taps[tap.asked],
                 to_string(activations[i].shape));
    }
    std::vector<float> gradient = scaled_floats(given, loss.weight * share);
    if (tap.kind == Tap::Kind::router_probs) back_through_softmax(activations[i], gradient);
    pass.tape.seed(pass.taps.at(tap.path), backend_.upload_floats(gradient, given.shape));
  }
}

void RankLosses::call_compiled(Entry& entry, Pass& pass, double share) {
  const AuxiliaryLoss& loss = *entry.loss;
  std::string& module = entry.modules[pass.batch.tokens.size()];
  if (module.empty()) {
    const std::vector<TapOutline> outlines = outlines_in(pass, entry.taps);
    handover_.call([&] { module = loss.lower(outlines); });
  }
  XlaCall call{.module = module, .outputs = {backend_.empty(DType::f32, {1})}};
  std::vector<const Var*> seeded;
  for (const Tap& tap : entry.taps) {
    call.inputs.push_back(tap.tensor_in(pass));
    if (!tap.is_activation() || loss.weight == 0) continue;
    call.outputs.push_back(backend_.empty_like(call.inputs.back()));
    seeded.push_back(&pass.taps.at(tap.path));
  }
  call.inputs.push_back(backend_.upload_floats({static_cast<float>(loss.weight * share)}));
  xla_->call(call);
  entry.values_on_device.emplace_back(call.outputs[0], share);
  for (size_t i = 0; i < seeded.size(); ++i) pass.tape.seed(*seeded[i], call.outputs[i + 1]);
}

std::vector<double> RankLosses::take_values() {
  std::vector<double> values;
  for (Entry& entry : entries_) {
    for (const auto& [value, share] : std::exchange(entry.values_on_device, {}))
      entry.value += share * backend_.download_floats(value).front();
    values.push_back(std::exchange(entry.value, 0));
  }
  return values;
}

}  // namespace shoal
