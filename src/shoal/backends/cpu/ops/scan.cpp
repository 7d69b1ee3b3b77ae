// A head's state fits in the second cache, and a step costs a few percent of the layer's projections, so
// tokens are taken one by one.
#include <cmath>
#include <map>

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

// One head's states, or their gradients, after the rows that segments go on from.
class ForkStates {
 public:
  ForkStates(Branches segments, int64_t size) {
    for (const SegmentTree::Branch& segment : segments) {
      if (segment.fork >= 0) by_row_.try_emplace(segment.fork, size);
    }
  }

  // Zeros at first; null if nothing goes on from there.
  float* after(int64_t row) {
    const auto found = by_row_.find(row);
    return found == by_row_.end() ? nullptr : found->second.data();
  }
  // The end of a segment's rows that lead to a fork.
  int64_t needed_end(const SegmentTree::Branch& segment) const {
    const auto next = by_row_.lower_bound(segment.end());
    return next == by_row_.begin() ? 0 : std::prev(next)->first + 1;
  }

 private:
  std::map<int64_t, std::vector<float>> by_row_;
};

void scan_head(const Kernels& kernels, const op::Scan& op, Branches segments, int64_t index) {
  ScanHead head(kernels, op.in, op.spec, index);
  const int64_t size = head.key_dim * head.value_dim;
  const auto own = unset_floats(size);
  ForkStates forks(segments, size);
  std::vector<float> error(head.value_dim);
  std::vector<float> y(head.value_dim);
  for (const SegmentTree::Branch& segment : segments) {
    const float* loaded = state_row(op.state, op.state.loads, segment.first);
    const float* state = loaded != nullptr ? loaded + index * size : forks.after(segment.fork);
    if (state == nullptr) {
      std::fill_n(own.get(), size, 0.0F);
      state = own.get();
    }
    for (int64_t token = segment.first; token < segment.end(); ++token) {
      float* stored = state_row(op.state, op.state.stores, token);
      float* after = stored != nullptr ? stored + index * size : forks.after(token);
      if (after == nullptr) after = own.get();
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
}

// One head's gradients. Those of its queries and keys go to `dq` and `dk`, which have room for each head's.
class HeadBackward {
 public:
  HeadBackward(const Kernels& kernels, const op::ScanBackward& op, Branches segments, int64_t index,
               float* dq, float* dk)
      : kernels_(kernels), op_(op), segments_(segments), index_(index), dq_(dq), dk_(dk) {}

  void run() {
    std::vector<float> state(size_);
    std::vector<float> error(head_.value_dim);
    for (const SegmentTree::Branch& segment : segments_) {
      start(segment, state.data());
      for (int64_t token = segment.first, end = states_.needed_end(segment); token < end; ++token) {
        kernels_.scan_step(head_.at(token), state.data(), state.data(), error.data(), nullptr);
        if (float* kept = states_.after(token)) std::ranges::copy(state, kept);
      }
    }
    for (size_t i = segments_.size(); i-- > 0;) {
      if (segments_[i].id != 0) run_back(segments_[i]);
    }
  }

 private:
  void start(const SegmentTree::Branch& segment, float* state) {
    if (const float* before = states_.after(segment.fork)) {
      std::copy_n(before, size_, state);
    } else {
      std::fill_n(state, size_, 0.0F);
    }
  }

  void add(const float* from, float* to) const {
    if (from != nullptr && to != nullptr) kernels_.scale_add(1, f32_at(from), f32_at(to), f32_at(to), size_);
  }

  void run_back(const SegmentTree::Branch& segment) {
    const int64_t size = size_;
    const int64_t value_dim = head_.value_dim;
    // The state before each chunk, and then before each token of one chunk.
    const auto chunk = static_cast<int64_t>(std::ceil(std::sqrt(segment.count)));
    const int64_t chunks = ceil_div(segment.count, chunk);
    const auto starts = unset_floats((chunks + chunk) * size);
    float* within = &starts[chunks * size];
    std::vector<float> errors(chunk * value_dim);
    std::vector<float> dstate(size);
    std::vector<float> dy(value_dim);
    std::vector<float> dv(value_dim);
    start(segment, starts.get());
    for (int64_t i = 0; i < (chunks - 1) * chunk; ++i) {
      float* next = &starts[(i / chunk + 1) * size];
      kernels_.scan_step(head_.at(segment.first + i), i % chunk == 0 ? next - size : next, next,
                         errors.data(), nullptr);
    }
    for (int64_t piece = chunks - 1; piece >= 0; --piece) {
      const int64_t first = segment.first + piece * chunk;
      const int64_t count = std::min(chunk, segment.count - piece * chunk);
      const auto before = [&](int64_t i) { return i == 0 ? &starts[piece * size] : within + (i - 1) * size; };
      for (int64_t i = 0; i < count; ++i)
        kernels_.scan_step(head_.at(first + i), before(i), before(i + 1), &errors[i * value_dim], nullptr);
      for (int64_t i = count - 1; i >= 0; --i) {
        const int64_t own = (first + i) * head_.heads + index_;
        add(dstates_.after(first + i), dstate.data());
        kernels_.scale_add(1, floats(op_.dy) + own * value_dim, {}, f32_at(dy.data()), value_dim);
        ScanGradients gradients{dq_ + own * head_.key_dim, dk_ + own * head_.key_dim, dv.data()};
        kernels_.scan_step_backward(head_.at(first + i), before(i), &errors[i * value_dim], dy.data(),
                                    dstate.data(), gradients);
        kernels_.scale_add(1, f32_at(dv.data()), {}, floats(op_.din.v) + own * value_dim, value_dim);
        data<float>(op_.din.rates)[own] = gradients.drate;
        data<float>(op_.din.strengths)[own] = gradients.dstrength;
      }
    }
    add(dstate.data(), dstates_.after(segment.fork));
  }

  const Kernels& kernels_;
  const op::ScanBackward& op_;
  Branches segments_;
  int64_t index_;
  float *dq_, *dk_;
  ScanHead head_{kernels_, op_.in, op_.spec, index_};
  int64_t size_ = head_.key_dim * head_.value_dim;
  ForkStates states_{segments_, size_};
  ForkStates dstates_{segments_, size_};
};

}  // namespace

void execute(Device& device, const op::Scan& op) {
  for_each_state_part(
      device, {op.segments, op.forks}, op.state, op.in.rates.columns(),
      [&](Branches segments, int64_t head) { scan_head(device.kernels(), op, segments, head); });
}

void execute(Device& device, const op::ScanBackward& op) {
  const int64_t heads = op.in.rates.columns();
  const Tensor dq = device.empty(DType::f32, {op.dy.rows(), heads * op.spec.key_dim});
  const Tensor dk = device.empty(DType::f32, dq.shape());
  for (const Tensor& gradient : {dq, dk, op.din.v, op.din.rates, op.din.strengths})
    device.zero(floats(gradient), gradient.size());
  for_each_state_part(device, {op.segments, op.forks}, {}, heads, [&](Branches segments, int64_t head) {
    HeadBackward(device.kernels(), op, segments, head, data<float>(dq), data<float>(dk)).run();
  });
  sum_key_heads(device, dq, op.spec.key_dim, op.din.q);
  sum_key_heads(device, dk, op.spec.key_dim, op.din.k);
}

}  // namespace shoal::cpu
