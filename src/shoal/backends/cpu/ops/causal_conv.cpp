#include <algorithm>
#include <map>

#include "shoal/backends/cpu/ops/carried_state.h"
#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

constexpr int64_t kConvChannels = 256;  // of one task

// Some channels' weights, with a row for each tap.
struct ConvBlock {
  ConvBlock(const Tensor& weight, int64_t index)
      : taps(weight.shape()[2]),
        first(index * kConvChannels),
        count(std::min(kConvChannels, weight.shape()[0] - first)),
        values(taps * count) {
    const float* own = data<float>(weight) + first * taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t i = 0; i < count; ++i) values[tap * count + i] = own[i * taps + tap];
    }
  }

  Floats of(int64_t tap) const { return f32_at(&values[tap * count]); }

  // Its channels of a state; zeros if there is none.
  std::vector<float> past_inputs(const float* state, int64_t channels) const {
    std::vector<float> inputs((taps - 1) * count);
    for (int64_t i = 0; state != nullptr && i < taps - 1; ++i)
      std::copy_n(state + i * channels + first, count, &inputs[i * count]);
    return inputs;
  }

  int64_t taps, first, count;
  std::vector<float> values;
};

// Of the rows that the first tokens of later branches read. Adds the weights' share to `dweights`.
std::map<int64_t, std::vector<float>> gradients_across_forks(const Kernels& kernels,
                                                             const op::CausalConvBackward& op,
                                                             const SegmentTree& tree, const ConvBlock& block,
                                                             std::vector<float>& dweights) {
  std::map<int64_t, std::vector<float>> by_row;
  for (const SegmentTree::Branch& branch : tree.branches()) {
    for (int64_t i = 0; i < std::min(branch.count, block.taps); ++i) {
      const Floats dy = matrix(op.dy).at(branch.first + i, block.first);
      for (int64_t back = i + 1; back < block.taps && back <= branch.position + i; ++back) {
        const int64_t row = tree.row_at(branch, branch.position + i - back);
        const int64_t tap = block.taps - 1 - back;
        const Floats sum = f32_at(by_row.try_emplace(row, block.count).first->second.data());
        const Floats dweight = f32_at(&dweights[tap * block.count]);
        kernels.multiply_add(dy, block.of(tap), sum, sum, block.count);
        kernels.multiply_add(dy, matrix(op.x).at(row, block.first), dweight, dweight, block.count);
      }
    }
  }
  return by_row;
}

}  // namespace

void execute(Device& device, const op::CausalConv& op) {
  const Kernels& kernels = device.kernels();
  const int64_t channels = op.x.columns();
  const SegmentTree tree(op.segments, op.forks);
  const auto convolve = [&](Branches segments, int64_t part) {
    const ConvBlock block(op.weight, part);
    const int64_t past = block.taps - 1;
    std::vector<float> sums(block.count);
    const Floats sum = f32_at(sums.data());
    for (const SegmentTree::Branch& segment : segments) {
      const std::vector<float> loaded =
          block.past_inputs(state_row(op.state, op.state.loads, segment.first), channels);
      const auto input = [&](int64_t token) {
        const int64_t position = segment.position + token - segment.first;
        return position >= 0 ? matrix(op.x).at(tree.row_at(segment, position), block.first)
                             : f32_at(&loaded[(token - segment.first + past) * block.count]);
      };
      for (int64_t token = segment.first; token < segment.first + segment.count; ++token) {
        const Floats y = matrix(op.y).at(token, block.first);
        Floats so_far = floats(op.bias) + block.first;
        for (int64_t tap = 0; tap < past; ++tap) {
          kernels.multiply_add(input(token - past + tap), block.of(tap), so_far, sum, block.count);
          so_far = sum;
        }
        kernels.multiply_add(input(token), block.of(past), so_far, y, block.count);
        if (segment.id == 0) set_zero(y, block.count);
        float* to = state_row(op.state, op.state.stores, token);
        for (int64_t i = 0; to != nullptr && i < past; ++i)
          kernels.scale_add(1, input(token + 1 - past + i), {}, f32_at(to + i * channels + block.first),
                            block.count);
      }
    }
  };
  for_each_state_part(device, tree, op.state, ceil_div(channels, kConvChannels), convolve);
}

void execute(Device& device, const op::CausalConvBackward& op) {
  const Kernels& kernels = device.kernels();
  const SegmentTree tree(op.segments, op.forks);
  device.team().run(ceil_div(op.x.columns(), kConvChannels), [&](int64_t part, int) {
    const ConvBlock block(op.weight, part);
    std::vector<float> dweights(block.values.size());
    std::vector<float> sums(block.count);
    const Floats sum = f32_at(sums.data());
    const Floats dbias = floats(op.dbias) + block.first;
    const auto from_branches = gradients_across_forks(kernels, op, tree, block, dweights);
    for (const Run& segment : tree.branches()) {
      const int64_t end = segment.first + segment.count;
      for (int64_t token = segment.first; token < end; ++token) {
        set_zero(sum, block.count);
        if (const auto found = from_branches.find(token); found != from_branches.end())
          std::ranges::copy(found->second, sums.begin());
        for (int64_t later = token; segment.id != 0 && later < std::min(end, token + block.taps); ++later) {
          const int64_t tap = block.taps - 1 - (later - token);
          const Floats dy = matrix(op.dy).at(later, block.first);
          const Floats dweight = f32_at(&dweights[tap * block.count]);
          kernels.multiply_add(dy, block.of(tap), sum, sum, block.count);
          if (op.dweight)
            kernels.multiply_add(dy, matrix(op.x).at(token, block.first), dweight, dweight, block.count);
          if (dbias && later == token) kernels.scale_add(1, dy, dbias, dbias, block.count);
        }
        kernels.scale_add(1, sum, {}, matrix(op.dx).at(token, block.first), block.count);
      }
    }
    for (int64_t i = 0; op.dweight && i < std::ssize(dweights); ++i)
      data<float>(op.dweight)[(block.first + i % block.count) * block.taps + i / block.count] += dweights[i];
  });
}

}  // namespace shoal::cpu
