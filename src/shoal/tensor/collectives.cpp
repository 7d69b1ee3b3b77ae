#include "shoal/tensor/collectives.h"

namespace shoal::op {
namespace {

int64_t element_bytes(const Tensor& tensor) {
  return is_quantized(tensor.dtype()) ? 4 : static_cast<int64_t>(size_of(tensor.dtype()));
}

int64_t own_bytes(const Sharded& tensor, const Group& group) {
  return tensor.patch_of(group.index(), group.size()).size() * element_bytes(tensor.whole);
}

}  // namespace

Patch whole_patch(const Tensor& tensor) {
  if (is_quantized(tensor.dtype())) return {{0, 1}, {0, static_cast<int64_t>(tensor.byte_size() / 4)}};
  return {{0, tensor.shape().size() > 1 ? tensor.rows() : 1}, {0, tensor.columns()}};
}

Patch Sharded::patch_of(int member, int members) const {
  const Patch all = whole_patch(whole);
  const int64_t column_parts = members / row_parts;
  return {piece_of(all.rows.count, row_parts, member / column_parts),
          piece_of(all.columns.count, column_parts, member % column_parts)};
}

// Each member sums one piece, and hands the sum to all.
int64_t bytes_sent(const AllReduce& op) {
  int64_t bytes = 0;
  for (const Tensor& tensor : op.tensors) {
    const int64_t own = piece_of(tensor.size(), op.group.size(), op.group.index()).count;
    bytes += (tensor.size() - own + own * (op.group.size() - 1)) * element_bytes(tensor);
  }
  return bytes;
}

int64_t bytes_sent(const AllGather& op) {
  int64_t bytes = 0;
  for (const Sharded& tensor : op.tensors) bytes += own_bytes(tensor, op.group) * (op.group.size() - 1);
  return bytes;
}

int64_t bytes_sent(const ReduceScatter& op) {
  int64_t bytes = 0;
  for (const Sharded& tensor : op.tensors)
    bytes += static_cast<int64_t>(tensor.whole.byte_size()) - own_bytes(tensor, op.group);
  return bytes;
}

int64_t bytes_sent(const Exchange& op) {
  int64_t elements = 0;
  for (int member = 0; member < op.group.size(); ++member) {
    if (member != op.group.index()) elements += op.sent[member].size();
  }
  return elements == 0 ? 0 : elements * element_bytes(op.x);
}

int64_t bytes_sent(const Send& op) {
  int64_t rows = 0;
  for (const Range& run : op.rows) rows += run.count;
  return rows * op.x.columns() * element_bytes(op.x);
}

int64_t bytes_sent(const CountExpertRows& op) {
  const ExpertTraffic& traffic = op.traffic;
  return 4 * (traffic.experts.back().end() - traffic.experts[traffic.group.index()].count);
}

int64_t bytes_sent(const MoveExpertRows& op) {
  const ExpertTraffic& traffic = op.traffic;
  const auto bytes = static_cast<int64_t>(op.x.byte_size());
  if (op.returning) return bytes - bytes / traffic.group.size();
  return bytes - bytes * traffic.experts[traffic.group.index()].count / traffic.experts.back().end();
}

}  // namespace shoal::op
