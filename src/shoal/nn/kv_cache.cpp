#include "shoal/nn/kv_cache.h"

#include "shoal/ops/attention.h"

namespace shoal {
namespace {

DType pool_type(const KvLayout& layout, size_t pool) {
  if (layout.groups[layout.layers[pool / 2].group].is_recurrent) return DType::f32;
  if (layout.type == CacheType::int8) return DType::i32;
  return layout.type == CacheType::bf16 ? DType::bf16 : DType::f32;
}

// Pools 2 * layer and the next are the layer's.
Shape pool_shape(const KvLayout& layout, size_t pool) {
  const auto& [kv_heads, head_dim, group, state_sizes, is_latent] = layout.layers[pool / 2];
  if (is_latent && pool % 2 == 1) return {layout.groups[group].pages, kv_heads, layout.page_size, 0};
  if (layout.groups[group].is_recurrent)
    return {layout.groups[group].pages, kv_heads, 1, state_sizes[pool % 2]};
  return {layout.groups[group].pages, kv_heads, layout.page_size,
          layout.type == CacheType::int8 ? op::int8_row_words(head_dim) : head_dim};
}

size_t pool_bytes(const KvLayout& layout, size_t pool) {
  return byte_size_of(pool_type(layout, pool), pool_shape(layout, pool));
}

}  // namespace

std::optional<CacheType> cache_type_named(std::string_view name) {
  if (name == "f32") return CacheType::f32;
  if (name == "bf16") return CacheType::bf16;
  if (name == "int8") return CacheType::int8;
  return std::nullopt;
}

KvLayout KvLayout::of_only(const PageLists& pages) const {
  KvLayout copies{layers, groups, page_size, type};
  for (size_t group = 0; group < groups.size(); ++group)
    copies.groups[group].pages = std::ssize(pages.at(group));
  return copies;
}

int64_t KvLayout::head_bytes(size_t pool) const {
  const Shape shape = pool_shape(*this, pool);
  return static_cast<int64_t>(byte_size_of(pool_type(*this, pool), {shape[2], shape[3]}));
}

int64_t KvLayout::bytes() const {
  size_t total = 0;
  for (size_t pool = 0; pool < 2 * layers.size(); ++pool) total += pool_bytes(*this, pool);
  return static_cast<int64_t>(total);
}

KvPages KvPages::blank(KvLayout layout) {
  KvPages copies{std::move(layout)};
  for (size_t pool = 0; pool < 2 * copies.layout.layers.size(); ++pool)
    copies.pools.emplace_back(pool_bytes(copies.layout, pool), '\0');
  return copies;
}

KvCache::KvCache(Backend& backend, KvLayout layout)
    : backend_(backend), layout_(std::move(layout)), pools_(2 * layout_.layers.size()) {
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    if (pool_bytes(layout_, pool) > 0)
      pools_[pool] = backend.reserve(pool_type(layout_, pool), pool_shape(layout_, pool));
  }
}

Tensor KvCache::attend(int64_t layer, std::span<const Tensor> page_tables, op::CachedAttention call,
                       const Tensor& sinks) const {
  call.page_table = page_tables[layout_.layers[layer].group];
  call.key_pool = pools_[2 * layer];
  call.value_pool = pools_[2 * layer + 1];
  call.y = backend_.empty_like(call.q);
  if (sinks) call.log_sums = backend_.empty_like(sinks);
  backend_.run(call);
  if (sinks) ops::add_sinks(backend_, sinks, call.y, call.log_sums);
  return call.y;
}

KvPages KvCache::read(const PageLists& pages) const {
  KvPages copies = KvPages::blank(layout_.of_only(pages));
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    if (copies.pools[pool].empty()) continue;
    const Tensor ids = backend_.upload_ints(pages[layout_.layers[pool / 2].group]);
    const Tensor taken = backend_.empty(pool_type(layout_, pool), pool_shape(copies.layout, pool));
    backend_.run(op::TakeRows{pools_[pool], ids, taken});
    copies.pools[pool] = backend_.download(taken).bytes;
  }
  return copies;
}

void KvCache::write(const KvPages& copies, const PageLists& pages) {
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    if (copies.pools[pool].empty()) continue;
    const Tensor ids = backend_.upload_ints(pages[layout_.layers[pool / 2].group]);
    const HostTensor rows{pool_type(layout_, pool), pool_shape(copies.layout, pool), copies.pools[pool]};
    backend_.run(op::PutRows{backend_.upload(rows, rows.dtype), ids, pools_[pool]});
  }
}

}  // namespace shoal
