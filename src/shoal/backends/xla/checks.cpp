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
  if (positions.empty() || table.empty()) return;
  for (size_t i = 0; i < segments.size(); ++i) {
    const int32_t id = segments[i];
    if (id == 0) continue;
    if (positions[i] < 0 || (i > 0 && segments[i - 1] == id && positions[i] != positions[i - 1] + 1))
      fail("cached_attention: the positions of sequence {} are negative or not consecutive", id);
    if (i + 1 < segments.size() && segments[i + 1] == id) continue;
    const int64_t last_page = positions[i] / op.key_pool.shape()[2];
    bool is_covered = id > 0 && id <= op.page_table.rows() && last_page < op.page_table.columns();
    for (int64_t index = 0; is_covered && index <= last_page; ++index) {
      const int32_t page = table[(id - 1) * op.page_table.columns() + index];
      is_covered = page >= 0 && page < op.key_pool.rows();
    }
    if (!is_covered)
      fail("cached_attention: the page table does not cover {} tokens of sequence {}", positions[i] + 1, id);
  }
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
