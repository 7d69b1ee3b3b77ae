#include "shoal/nn/kv_cache.h"

#include <algorithm>

namespace shoal {
namespace {

DType pool_type(const KvLayout& layout) {
  if (layout.type == CacheType::int8) return DType::i32;
  return layout.type == CacheType::bf16 ? DType::bf16 : DType::f32;
}

Shape pool_shape(const KvLayout& layout, int64_t pages) {
  const int64_t row = layout.type == CacheType::int8 ? op::int8_row_words(layout.head_dim) : layout.head_dim;
  return {pages, layout.kv_heads, layout.page_size, row};
}

int64_t pool_bytes(const KvLayout& layout, int64_t pages) {
  return element_count(pool_shape(layout, pages)) * static_cast<int64_t>(size_of(pool_type(layout)));
}

}  // namespace

std::optional<CacheType> cache_type_named(std::string_view name) {
  if (name == "f32") return CacheType::f32;
  if (name == "bf16") return CacheType::bf16;
  if (name == "int8") return CacheType::int8;
  return std::nullopt;
}

int64_t KvLayout::bytes_per_token() const { return 2 * layers * pool_bytes(*this, 1) / page_size; }

std::vector<std::string> KvPages::blank_pools(const KvLayout& layout, int64_t count) {
  return {static_cast<size_t>(2 * layout.layers), std::string(pool_bytes(layout, count), '\0')};
}

KvPages KvPages::of(const KvLayout& layout, int64_t count, std::vector<std::string> pools) {
  const auto owner = std::make_shared<const std::vector<std::string>>(std::move(pools));
  KvPages pages{layout};
  for (const std::string& bytes : *owner)
    pages.pools.push_back({pool_type(layout), pool_shape(layout, count), bytes, owner});
  return pages;
}

bool KvPages::fit(const KvLayout& wanted, int64_t count) const {
  const auto is_sound = [&](const HostTensor& pool) {
    return pool.dtype == pool_type(layout) && pool.shape == pool_shape(layout, count) &&
           std::ssize(pool.bytes) == pool_bytes(layout, count);
  };
  return layout == wanted && std::ssize(pools) == 2 * layout.layers && std::ranges::all_of(pools, is_sound);
}

KvCache::KvCache(Backend& backend, const KvLayout& layout, int64_t pages)
    : backend_(backend), layout_(layout), pages_(pages) {
  const auto pool = [&] { return backend.reserve(pool_type(layout), pool_shape(layout, pages)); };
  for (int64_t layer = 0; layer < layout.layers; ++layer) pools_.push_back({pool(), pool()});
}

KvPages KvCache::read(const std::vector<int32_t>& pages) const {
  const Tensor ids = backend_.upload_ints(pages);
  const Tensor taken = backend_.empty(pool_type(layout_), pool_shape(layout_, ids.size()));
  KvPages copies{layout_};
  for (const auto& [keys, values] : pools_) {
    for (const Tensor& pool : {keys, values}) {
      backend_.run(op::TakeRows{pool, ids, taken});
      copies.pools.push_back(backend_.download(taken).copied_as(taken.dtype()));
    }
  }
  return copies;
}

void KvCache::write(const KvPages& copies, const std::vector<int32_t>& pages) {
  const Tensor ids = backend_.upload_ints(pages);
  auto copy = copies.pools.begin();
  for (const auto& [keys, values] : pools_) {
    for (const Tensor& pool : {keys, values}) {
      backend_.run(op::PutRows{backend_.share(*copy++, pool.dtype()), ids, pool});
    }
  }
}

}  // namespace shoal
