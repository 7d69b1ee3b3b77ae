#include "shoal/backends/cpu/ops/attention_tiles.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

class PagedCache {
 public:
  explicit PagedCache(const op::CachedAttention& op)
      : table_(op.page_table),
        pages_(op.key_pool.rows()),
        kv_heads_(op.key_pool.shape()[1]),
        page_size_(op.key_pool.shape()[2]) {}

  int64_t kv_heads() const { return kv_heads_; }
  int64_t page_end(int64_t position) const { return (position / page_size_ + 1) * page_size_; }

  // One head's rows of a pool, from a position to the end of its page.
  Matrix rows(const Tensor& pool, int32_t segment, int64_t kv_head, int64_t position) const {
    const int64_t page = page_of(segment, position);
    return matrix(pool).from((page * kv_heads_ + kv_head) * page_size_ + position % page_size_);
  }

  void check(int32_t segment, int64_t end) const {
    bool is_sound = segment > 0 && segment <= table_.rows() && end <= table_.columns() * page_size_;
    for (int64_t position = 0; is_sound && position < end; position += page_size_) {
      is_sound = page_of(segment, position) >= 0 && page_of(segment, position) < pages_;
    }
    if (!is_sound)
      fail("cached_attention: the page table does not cover {} tokens of sequence {}", end, segment);
  }

 private:
  int64_t page_of(int32_t segment, int64_t position) const {
    return data<int32_t>(table_)[(segment - 1) * table_.columns() + position / page_size_];
  }

  const Tensor& table_;
  int64_t pages_;
  int64_t kv_heads_;
  int64_t page_size_;
};

// The page table is checked against a run's first position and length alone.
void check_consecutive(const int32_t* positions, const Run& run) {
  for (int64_t i = 0; i < run.count; ++i) {
    if (positions[run.first] < 0 || positions[run.first + i] != positions[run.first] + i) {
      fail("cached_attention: the positions of sequence {} are negative or not consecutive", run.id);
    }
  }
}

struct CachedTask {
  int32_t segment;
  int64_t kv_head;
  QueryTile queries;
  Matrix y;
};

// A lone token's heads that share a KV head form one tile, so that the cache is read once for them all.
void add_tasks(const op::CachedAttention& op, const Run& run, std::vector<CachedTask>& tasks) {
  const int64_t head_dim = op.spec.head_dim;
  const int64_t heads = op.q.columns() / head_dim;
  const int64_t group = op.q.columns() / op.k.columns();
  const int64_t position = data<int32_t>(op.positions)[run.first];
  if (run.count == 1 && group <= kQueryTile) {
    for (int64_t head = 0; head < heads; head += group) {
      const auto by_head = [&](const Tensor& tensor) {
        return Matrix{matrix(tensor).at(run.first, head * head_dim), head_dim, 1};
      };
      tasks.push_back({run.id, head / group, {by_head(op.q), group, position, 0, op.spec}, by_head(op.y)});
    }
    return;
  }
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t row = 0; row < run.count; row += kQueryTile) {
      const auto by_token = [&](const Tensor& tensor) {
        return matrix(tensor).from(run.first + row, head * head_dim);
      };
      const QueryTile queries{by_token(op.q), std::min(kQueryTile, run.count - row), position + row, 1,
                              op.spec};
      tasks.push_back({run.id, head / group, queries, by_token(op.y)});
    }
  }
}

}  // namespace

void execute(Device& device, const op::CachedAttention& op) {
  const PagedCache cache(op);
  const int64_t head_dim = op.spec.head_dim;
  const int32_t* segments = data<int32_t>(op.segments);
  const int32_t* positions = data<int32_t>(op.positions);
  std::vector<CachedTask> tasks;
  for (const Run& run : runs_of(op.segments)) {
    if (run.id == 0) {
      set_zero(matrix(op.y).at(run.first), run.count * op.y.columns());
    } else {
      check_consecutive(positions, run);
      cache.check(run.id, positions[run.first] + run.count);
      add_tasks(op, run, tasks);
    }
  }

  device.for_each_row(op.k.rows(), 2 * op.k.columns(), [&](int64_t token) {
    for (int64_t head = 0; segments[token] != 0 && head < cache.kv_heads(); ++head) {
      const auto store = [&](const Tensor& from, const Tensor& pool) {
        device.kernels().scale_add(1, matrix(from).at(token, head * head_dim), {},
                                   cache.rows(pool, segments[token], head, positions[token]).origin,
                                   head_dim);
      };
      store(op.k, op.key_pool);
      store(op.v, op.value_pool);
    }
  });

  const TileScratch scratch(device, RunningAttention::kScratchTiles, head_dim);
  device.team().run(std::ssize(tasks), [&](int64_t index, int thread) {
    const CachedTask& task = tasks[index];
    RunningAttention attention(device, thread, scratch, task.queries);
    const KeyRange all = task.queries.visible();
    for (int64_t first = all.first; first < all.end;) {
      const int64_t end = std::min({cache.page_end(first), first + kKeyTile, all.end});
      attention.add(cache.rows(op.key_pool, task.segment, task.kv_head, first),
                    cache.rows(op.value_pool, task.segment, task.kv_head, first), {first, end});
      first = end;
    }
    attention.finish(task.y);
  });
}

}  // namespace shoal::cpu
