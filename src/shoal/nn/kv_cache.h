// The paged KV cache: the keys and values of past tokens, in pages that any sequence may be given.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shoal/tensor/backend.h"

namespace shoal {

// int8 has a scale for each token and head.
enum class CacheType : uint8_t { f32, bf16, int8 };

std::optional<CacheType> cache_type_named(std::string_view name);

// Page numbers, for each group of a layout.
using PageLists = std::vector<std::vector<int32_t>>;

struct KvLayout {
  struct Layer {
    int64_t kv_heads = 0;  // 0 if it keeps nothing here
    int64_t head_dim = 0;
    size_t group = 0;
    std::array<int64_t, 2> state_sizes{};  // as AttentionSite's
    bool is_latent = false;                // likewise, so that it has no pool of values
    bool operator==(const Layer&) const = default;
  };
  // The layers that keep the same tokens of a sequence, and so share page numbers and a page table.
  struct Group {
    int64_t window = 0;  // 0 for full attention
    int64_t pages = 0;
    // A page then holds the state after the last of its tokens so far. The window is 2, for the token before.
    bool is_recurrent = false;
    bool operator==(const Group&) const = default;
  };

  std::vector<Layer> layers;
  std::vector<Group> groups;
  int64_t page_size = 0;  // tokens
  CacheType type = CacheType::f32;
  int64_t tokens = 0;  // of all sequences together

  int64_t pages_for(int64_t count) const { return (count + page_size - 1) / page_size; }
  // The first of a sequence's pages that the token at `position`, or any later, attends to.
  int64_t first_page(size_t group, int64_t position) const {
    return op::first_visible(position, groups[group].window) / page_size;
  }
  // The most pages that one token's window touches.
  int64_t window_pages(size_t group) const { return pages_for(groups[group].window) + 1; }
  // The layout of copies of some pages.
  KvLayout of_only(const PageLists& pages) const;
  // Of one head in one page. Pools are numbered as in KvPages.
  int64_t head_bytes(size_t pool) const;
  int64_t bytes() const;
  bool operator==(const KvLayout&) const = default;
};

// Copies of some pages in host memory. Rows that no token has filled are undefined.
struct KvPages {
  static KvPages blank(KvLayout layout);

  KvLayout layout;                 // of just these pages
  std::vector<std::string> pools;  // each layer's keys, then its values; or its two states
};

class KvCache {
 public:
  KvCache(Backend& backend, KvLayout layout);

  const KvLayout& layout() const { return layout_; }

  // Runs `call` on the layer's pools and its group's page table, and gives its result. For the optional
  // `sinks`, see ops::AttentionInputs.
  Tensor attend(int64_t layer, std::span<const Tensor> page_tables, op::CachedAttention call,
                const Tensor& sinks) const;

  // The first or second of a recurrent layer's states.
  const Tensor& state_pool(int64_t layer, int which) const { return pools_[2 * layer + which]; }

  KvPages read(const PageLists& pages) const;
  // Copy i of a group goes to its pages[i].
  void write(const KvPages& copies, const PageLists& pages);

 private:
  Backend& backend_;
  KvLayout layout_;
  std::vector<Tensor> pools_;  // as those of KvPages
};

}  // namespace shoal
