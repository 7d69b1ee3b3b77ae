#include "shoal/tensor/operations.h"

#include "shoal/base/error.h"

namespace shoal::op {

void CachedAttention::check(const int32_t* segment_ids, const int32_t* token_positions,
                            const int32_t* table) const {
  const int64_t page_size = key_pool.shape()[2];
  for (int64_t first = 0, end = 0; first < segments.size(); first = end) {
    const int32_t id = segment_ids[first];
    const int64_t position = token_positions[first];
    for (; end < segments.size() && segment_ids[end] == id; ++end) {
      if (id != 0 && (position < 0 || token_positions[end] != position + end - first))
        fail("cached_attention: the positions of sequence {} are negative or not consecutive", id);
    }
    const int64_t length = position + end - first;
    bool is_covered = id > 0 && id <= page_table.rows() && length <= page_table.columns() * page_size;
    for (int64_t at = first_visible(position, spec.window) / page_size; is_covered && at * page_size < length;
         ++at) {
      const int32_t page = table[(id - 1) * page_table.columns() + at];
      is_covered = page >= 0 && page < key_pool.rows();
    }
    if (id != 0 && !is_covered)
      fail("cached_attention: the page table does not cover {} tokens of sequence {}", length, id);
  }
}

}  // namespace shoal::op
