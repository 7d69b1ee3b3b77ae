// A head's state fits in the second cache, and a step costs a few percent of the layer's projections, so
// tokens are taken one by one.
#include <cmath>

#include "shoal/backends/cpu/ops/carried_state.h"
#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

// States are large, and each is written before it is read.
auto unset_floats(int64_t count) {
  return std::make_unique_for_overwrite<float[]>(count);  // NOLINT(modernize-avoid-c-arrays)
}

// One head's inputs, widened to f32 a token at a time.
class ScanHead {
 public:
  ScanHead(const Kernels& kernels, const op::ScanInputs& in, const op::ScanSpec& spec, int64_t head)
      : heads(in.rates.columns()),
        key_dim(spec.key_dim),
        value_dim(in.v.columns() / heads),
        kernels_(kernels),
        in_(in),
        corrects_(spec.corrects),
        head_(head),
        rows_(2 * key_dim + value_dim) {}

  // Until the next call.
  ScanToken at(int64_t token) {
    const int64_t key = head_ / (heads * key_dim / in_.k.columns()) * key_dim;
    float* q = rows_.data();
    kernels_.scale_add(1, matrix(in_.q).at(token, key), {}, f32_at(q), key_dim);
    kernels_.scale_add(1, matrix(in_.k).at(token, key), {}, f32_at(q + key_dim), key_dim);
    kernels_.scale_add(1, matrix(in_.v).at(token, head_ * value_dim), {}, f32_at(q + 2 * key_dim), value_dim);
    const int64_t own = token * heads + head_;
    return {q,
            q + key_dim,
            q + 2 * key_dim,
            std::exp(-data<float>(in_.rates)[own]),
            data<float>(in_.strengths)[own],
            key_dim,
            value_dim,
            corrects_};
  }

  const int64_t heads, key_dim, value_dim;

 private:
  const Kernels& kernels_;
  const op::ScanInputs& in_;
  bool corrects_;
  int64_t head_;
  std::vector<float> rows_;
};

// Adds up the gradients of the heads that share each key head.
void sum_key_heads(Device& device, const Tensor& by_head, int64_t key_dim, const Tensor& total) {
  const int64_t sharing = by_head.size() / total.size();
  device.for_each_row(total.size() / key_dim, sharing * key_dim, [&](int64_t row) {
    const Floats first = floats(by_head) + row * sharing * key_dim;
    for (int64_t i = 1; i < sharing; ++i)
      device.kernels().scale_add(1, first + i * key_dim, first, first, key_dim);
    device.kernels().scale_add(1, first, {}, floats(total) + row * key_dim, key_dim);
  });
}

}  // namespace

void execute(Device& device, const op::Scan& op) {
  const Kernels& kernels = device.kernels();
  for_each_state_part(device, op.segments, op.state, op.in.rates.columns(),
                      [&](std::span<const Run> segments, int64_t index) {
                        ScanHead head(kernels, op.in, op.spec, index);
                        const int64_t size = head.key_dim * head.value_dim;
                        const auto own = unset_floats(size);
                        std::vector<float> error(head.value_dim);
                        std::vector<float> y(head.value_dim);
                        for (const Run& segment : segments) {
                          const float* state = state_row(op.state, op.state.loads, segment.first);
                          if (state == nullptr) std::fill_n(own.get(), size, 0.0F);
                          state = state != nullptr ? state + index * size : own.get();
                          for (int64_t token = segment.first; token < segment.first + segment.count;
                               ++token) {
                            float* stored = state_row(op.state, op.state.stores, token);
                            float* after = stored != nullptr ? stored + index * size : own.get();
                            const Floats out = matrix(op.y).at(token, index * head.value_dim);
                            if (segment.id == 0) {
                              set_zero(out, head.value_dim);
                              continue;
                            }
                            kernels.scan_step(head.at(token), state, after, error.data(), y.data());
                            kernels.scale_add(1, f32_at(y.data()), {}, out, head.value_dim);
                            state = after;
                          }
                        }
                      });
}

void execute(Device& device, const op::ScanBackward& op) {
  const Kernels& kernels = device.kernels();
  const int64_t heads = op.in.rates.columns();
  const Tensor dq = device.empty(DType::f32, {op.dy.rows(), heads * op.spec.key_dim});
  const Tensor dk = device.empty(DType::f32, dq.shape());
  for (const Tensor& gradient : {dq, dk, op.din.v, op.din.rates, op.din.strengths})
    device.zero(floats(gradient), gradient.size());
  for_each_state_part(device, op.segments, {}, heads, [&](std::span<const Run> segments, int64_t index) {
    const Run& segment = segments.front();
    if (segment.id == 0) return;
    ScanHead head(kernels, op.in, op.spec, index);
    const int64_t size = head.key_dim * head.value_dim;
    // The state before each chunk, and then before each token of one chunk.
    const auto chunk = static_cast<int64_t>(std::ceil(std::sqrt(segment.count)));
    const int64_t chunks = ceil_div(segment.count, chunk);
    const auto starts = unset_floats((chunks + chunk) * size);
    float* within = &starts[chunks * size];
    std::vector<float> errors(chunk * head.value_dim);
    std::vector<float> dstate(size);
    std::vector<float> dy(head.value_dim);
    std::vector<float> dv(head.value_dim);
    std::fill_n(starts.get(), size, 0.0F);
    for (int64_t i = 0; i < (chunks - 1) * chunk; ++i) {
      float* next = &starts[(i / chunk + 1) * size];
      kernels.scan_step(head.at(segment.first + i), i % chunk == 0 ? next - size : next, next, errors.data(),
                        nullptr);
    }
    for (int64_t piece = chunks - 1; piece >= 0; --piece) {
      const int64_t first = segment.first + piece * chunk;
      const int64_t count = std::min(chunk, segment.count - piece * chunk);
      const auto before = [&](int64_t i) { return i == 0 ? &starts[piece * size] : within + (i - 1) * size; };
      for (int64_t i = 0; i < count; ++i)
        kernels.scan_step(head.at(first + i), before(i), before(i + 1), &errors[i * head.value_dim], nullptr);
      for (int64_t i = count - 1; i >= 0; --i) {
        const int64_t own = (first + i) * heads + index;
        kernels.scale_add(1, floats(op.dy) + own * head.value_dim, {}, f32_at(dy.data()), head.value_dim);
        ScanGradients gradients{data<float>(dq) + own * head.key_dim, data<float>(dk) + own * head.key_dim,
                                dv.data()};
        kernels.scan_step_backward(head.at(first + i), before(i), &errors[i * head.value_dim], dy.data(),
                                   dstate.data(), gradients);
        kernels.scale_add(1, f32_at(dv.data()), {}, floats(op.din.v) + own * head.value_dim, head.value_dim);
        data<float>(op.din.rates)[own] = gradients.drate;
        data<float>(op.din.strengths)[own] = gradients.dstrength;
      }
    }
  });
  sum_key_heads(device, dq, op.spec.key_dim, op.din.q);
  sum_key_heads(device, dk, op.spec.key_dim, op.din.k);
}

}  // namespace shoal::cpu
