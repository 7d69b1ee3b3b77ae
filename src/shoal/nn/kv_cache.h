// The keys and values of past tokens, in pages that any sequence may be given.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "shoal/tensor/backend.h"

namespace shoal {

// int8 has a scale for each token and head.
enum class CacheType : uint8_t { f32, bf16, int8 };

std::optional<CacheType> cache_type_named(std::string_view name);

struct KvLayout {
  int64_t layers = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t page_size = 0;  // tokens
  CacheType type = CacheType::f32;

  int64_t pages_for(int64_t tokens) const { return (tokens + page_size - 1) / page_size; }
  int64_t bytes_per_token() const;
  bool operator==(const KvLayout&) const = default;
};

// Copies of some pages in host memory. Rows that no token has filled are undefined.
struct KvPages {
  KvLayout layout;
  std::vector<HostTensor> pools;  // each layer's keys, then its values

  // Zeroed bytes for each pool of `count` pages, and the pages that such bytes are once they are filled in.
  static std::vector<std::string> blank_pools(const KvLayout& layout, int64_t count);
  static KvPages of(const KvLayout& layout, int64_t count, std::vector<std::string> pools);

  // Whether these are `count` pages of a cache with that layout.
  bool fit(const KvLayout& wanted, int64_t count) const;
};

class KvCache {
 public:
  struct Pools {
    Tensor keys, values;
  };

  KvCache(Backend& backend, const KvLayout& layout, int64_t pages);

  const KvLayout& layout() const { return layout_; }
  int64_t pages() const { return pages_; }
  const Pools& pools(int64_t layer) const { return pools_[layer]; }

  KvPages read(const std::vector<int32_t>& pages) const;
  // Copy i goes to pages[i], or nowhere if that is negative.
  void write(const KvPages& copies, const std::vector<int32_t>& pages);

 private:
  Backend& backend_;
  KvLayout layout_;
  int64_t pages_;
  std::vector<Pools> pools_;
};

}  // namespace shoal
