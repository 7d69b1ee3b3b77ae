#include "shoal/nn/kv_cache.h"

namespace shoal {

std::optional<CacheType> cache_type_named(std::string_view name) {
  if (name == "f32") return CacheType::f32;
  if (name == "bf16") return CacheType::bf16;
  if (name == "int8") return CacheType::int8;
  return std::nullopt;
}

KvCache::KvCache(Backend& backend, const KvLayout& layout, int64_t pages) : layout_(layout) {
  const Shape shape = {pages, layout.kv_heads, layout.page_size, layout.head_dim};
  for (int64_t layer = 0; layer < layout.layers; ++layer) {
    pools_.push_back({backend.empty(layout.dtype, shape), backend.empty(layout.dtype, shape)});
  }
}

}  // namespace shoal
