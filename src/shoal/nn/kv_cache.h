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
  int64_t page_size = 64;  // tokens
  DType dtype = DType::f32;
};

class KvCache {
 public:
  struct Pools {
    Tensor keys, values;
  };

  KvCache(Backend& backend, const KvLayout& layout, int64_t pages);

  const KvLayout& layout() const { return layout_; }
  const Pools& pools(int64_t layer) const { return pools_[layer]; }

 private:
  KvLayout layout_;
  std::vector<Pools> pools_;
};

}  // namespace shoal
