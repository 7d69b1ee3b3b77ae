#include "shoal/infer/options.h"

#include <algorithm>

namespace shoal {

KvLayout cache_layout(const ModelConfig& config, const SchedulerOptions& options) {
  const CacheType like_activations = options.precision == DType::bf16 ? CacheType::bf16 : CacheType::f32;
  return {std::ssize(config.layers), config.layers[0].attention.kv_heads, config.layers[0].attention.head_dim,
          options.page_size, options.cache.value_or(like_activations)};
}

int64_t longest_context(const ModelConfig& config, const SchedulerOptions& options) {
  int64_t context = config.context;
  for (const int64_t limit : {options.context, options.cache_tokens}) {
    if (limit > 0) context = std::min(context, limit);
  }
  return context;
}

int64_t cache_pages(const ModelConfig& config, const SchedulerOptions& options) {
  return cache_layout(config, options)
      .pages_for(std::max(options.cache_tokens, longest_context(config, options)));
}

int64_t cache_tokens_within(uint64_t free_bytes, const ModelConfig& config, const SchedulerOptions& options) {
  const KvLayout layout = cache_layout(config, options);
  const auto affordable = static_cast<int64_t>(free_bytes / 2 / layout.bytes_per_token()) / layout.page_size;
  const int64_t wanted = options.max_running * layout.pages_for(longest_context(config, options));
  return std::max<int64_t>(1, std::min(wanted, affordable)) * layout.page_size;
}

}  // namespace shoal
