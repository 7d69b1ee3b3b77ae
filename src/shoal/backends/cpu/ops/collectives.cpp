#include <cstring>
#include <numeric>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/transfer.h"

namespace shoal::cpu {
namespace {

Strip strip_of_rows(const Tensor& tensor, Range rows) {
  const int64_t width = tensor.shape().size() > 1 ? tensor.columns() : 1;
  return flat_strip(data<char>(tensor), tensor.dtype(), {rows.first * width, rows.count * width});
}

// For each member, its cells of the wholes, and this rank's parts.
std::pair<Strips, Strips> cells_and_parts(const Group& group, const std::vector<op::Sharded>& tensors) {
  Strips cells(group.size());
  std::vector<Strip> parts;
  for (const op::Sharded& tensor : tensors) {
    parts.push_back(strip_of(tensor.part, op::whole_patch(tensor.part)));
    for (int member = 0; member < group.size(); ++member)
      cells[member].push_back(strip_of(tensor.whole, tensor.patch_of(member, group.size())));
  }
  return {cells, Strips(group.size(), parts)};
}

}  // namespace

void execute(Device& device, const op::AllReduce& op) {
  std::vector<Strip> runs;
  runs.reserve(op.tensors.size());
  for (const Tensor& tensor : op.tensors)
    runs.push_back(flat_strip(data<char>(tensor), tensor.dtype(), {0, tensor.size()}));
  all_reduce(device.kernels(), op.group, runs);
}

void execute(Device& device, const op::AllGather& op) {
  const auto [cells, parts] = cells_and_parts(op.group, op.tensors);
  transfer(device.kernels(), op.group, parts, cells, Arrival::replaces);
}

void execute(Device& device, const op::ReduceScatter& op) {
  const auto [cells, parts] = cells_and_parts(op.group, op.tensors);
  transfer(device.kernels(), op.group, cells, parts, Arrival::adds);
}

void execute(Device& device, const op::Exchange& op) {
  Strips outgoing;
  Strips incoming;
  for (int member = 0; member < op.group.size(); ++member) {
    outgoing.push_back({strip_of(op.x, op.sent[member])});
    incoming.push_back({strip_of(op.y, op.received[member])});
  }
  transfer(device.kernels(), op.group, outgoing, incoming, Arrival::replaces);
}

void execute(Device& device, const op::Send& op) {
  send_rows(device.kernels(), op.group, op.member, strip_of(op.x, op::whole_patch(op.x)), op.rows);
}

void execute(Device& device, const op::Receive& op) {
  if (op.rows != std::vector<Range>{{0, op.y.rows()}}) std::memset(data<char>(op.y), 0, op.y.byte_size());
  receive_rows(device.kernels(), op.group, op.member, strip_of(op.y, op::whole_patch(op.y)), op.rows);
}

void execute(Device& device, const op::CountExpertRows& op) {
  const auto& [group, experts, offsets, counts, own_offsets] = op.traffic;
  std::vector<int32_t> routed(offsets.size());
  std::adjacent_difference(data<int32_t>(offsets), data<int32_t>(offsets) + offsets.size(), routed.begin());
  Strips outgoing;
  Strips incoming;
  for (int member = 0; member < group.size(); ++member) {
    outgoing.push_back({flat_strip(routed.data() + 1, DType::i32, experts[member])});
    incoming.push_back({strip_of_rows(counts, {member, 1})});
  }
  transfer(device.kernels(), group, outgoing, incoming, Arrival::replaces);
  auto* offset = data<int32_t>(own_offsets);
  offset[0] = 0;
  for (int64_t expert = 0; expert < counts.columns(); ++expert) {
    offset[expert + 1] = offset[expert];
    for (int member = 0; member < group.size(); ++member)
      offset[expert + 1] += data<int32_t>(counts)[member * counts.columns() + expert];
  }
}

void execute(Device& device, const op::MoveExpertRows& op) {
  const auto& [group, experts, offsets, counts, own_offsets] = op.traffic;
  const Tensor& routed = op.returning ? op.y : op.x;
  const Tensor& held = op.returning ? op.x : op.y;
  const int32_t* offset = data<int32_t>(offsets);
  Strips at_tokens(group.size());
  Strips at_experts(group.size());
  for (int member = 0; member < group.size(); ++member) {
    for (int64_t expert = experts[member].first; expert < experts[member].end(); ++expert)
      at_tokens[member].push_back(
          strip_of_rows(routed, {offset[expert], offset[expert + 1] - offset[expert]}));
  }
  for (int64_t expert = 0, row = 0; expert < counts.columns(); ++expert) {
    for (int member = 0; member < group.size(); ++member) {
      const int64_t count = data<int32_t>(counts)[member * counts.columns() + expert];
      at_experts[member].push_back(strip_of_rows(held, {std::exchange(row, row + count), count}));
    }
  }
  if (op.returning) {
    const int64_t seated = offset[offsets.size() - 1];
    set_zero(matrix(op.y).at(seated), (op.y.rows() - seated) * op.y.columns());
    std::swap(at_tokens, at_experts);
  }
  transfer(device.kernels(), group, at_tokens, at_experts, Arrival::replaces);
}

void execute(Device& /*device*/, const op::OwnIds& op) {
  const int32_t* ids = data<int32_t>(op.ids);
  std::transform(ids, ids + op.ids.size(), data<int32_t>(op.y), [&](int32_t id) {
    return id >= op.own.first && id < op.own.end() ? static_cast<int32_t>(id - op.own.first) : -1;
  });
}

}  // namespace shoal::cpu
