#include "shoal/backends/xla/checks.h"

#include "shoal/backends/xla/slot.h"
#include "shoal/base/error.h"

namespace shoal::xla {

std::span<const int32_t> known_ids(const Tensor& tensor) {
  const std::optional<HostTensor>& host = slot_of(tensor)->host;
  if (!host) return {};
  return {reinterpret_cast<const int32_t*>(host->bytes.data()), host->bytes.size() / sizeof(int32_t)};
}

void check_rows(const Tensor& ids, const Tensor& table) {
  for (const int32_t id : known_ids(ids)) {
    if (id >= table.rows()) fail("take_rows: row {} is outside a table of {}", id, to_string(table.shape()));
  }
}

void check_targets(const op::HeadLoss& op) {
  const int64_t vocabulary = op.vocabulary();
  for (const int32_t target : known_ids(op.targets)) {
    if (target >= vocabulary) fail("head_loss: target {} is outside a vocabulary of {}", target, vocabulary);
  }
}

void check_pages(const op::CachedAttention& op) {
  const std::span<const int32_t> segments = known_ids(op.segments);
  const std::span<const int32_t> positions = known_ids(op.positions);
  const std::span<const int32_t> table = known_ids(op.page_table);
  if (!segments.empty() && !positions.empty() && !table.empty())
    op.check(segments.data(), positions.data(), table.data());
}

void check_shards(const Tensor& segments, const DeviceMesh& mesh) {
  const int64_t ways = mesh.ways(token_axes());
  if (segments.size() % ways != 0) fail("xla: {} tokens do not split {} ways", segments.size(), ways);
  const std::span<const int32_t> ids = known_ids(segments);
  const size_t shard = ids.size() / ways * mesh[Axis::seq];
  for (size_t i = shard; i < ids.size(); i += shard) {
    if (ids[i] != 0 && ids[i] == ids[i - 1]) fail("xla: segment {} lies in two shards of its batch", ids[i]);
  }
}

}  // namespace shoal::xla
