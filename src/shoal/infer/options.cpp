#include "shoal/infer/options.h"

#include <algorithm>
#include <set>

namespace shoal {

KvLayout cache_layout(const ModelConfig& config, const SchedulerOptions& options) {
  // Beside those that are running: where the last prompt ended, and where it parted from the others.
  constexpr int64_t kSpareWindows = 2;
  constexpr int64_t kRecurrent = INT64_MAX;
  // A state is as large as hundreds of tokens' keys. A sequence needs two, and a few more make prefixes
  // reusable.
  constexpr int64_t kSpareStates = 8;
  constexpr int64_t kPagesForEachState = 16;
  KvLayout layout{
      .page_size = options.page_size,
      .type = options.cache.value_or(options.precision == DType::bf16 ? CacheType::bf16 : CacheType::f32)};
  const int64_t pages = layout.pages_for(std::max(options.cache_tokens, longest_context(config, options)));
  layout.tokens = pages * layout.page_size;
  const auto window_of = [&](const BlockOutline& layer) {
    if (layer.attention.is_recurrent()) return kRecurrent;
    return layer.attention.window < config.context ? layer.attention.window : 0;
  };
  std::set<int64_t> windows;
  for (const BlockOutline& layer : config.layers) windows.insert(window_of(layer));
  for (const int64_t window : windows) {
    if (window == kRecurrent) {
      layout.groups.push_back({2,
                               kSpareStates + (options.speculates ? kGuessedStates : 0) +
                                   std::min(2 * options.max_running, pages / kPagesForEachState),
                               true});
      continue;
    }
    layout.groups.push_back({window, pages});
    const int64_t useful =
        (options.max_running + kSpareWindows) * layout.window_pages(layout.groups.size() - 1) +
        layout.pages_for(options.step_tokens);
    if (window > 0) layout.groups.back().pages = std::min(pages, useful);
  }
  for (const BlockOutline& layer : config.layers) {
    const auto group = static_cast<size_t>(std::distance(windows.begin(), windows.find(window_of(layer))));
    layout.layers.push_back({layer.attention.lender ? 0 : layer.attention.kv_heads, layer.attention.head_dim,
                             group, layer.attention.state_sizes, layer.attention.is_latent});
  }
  return layout;
}

int64_t longest_context(const ModelConfig& config, const SchedulerOptions& options) {
  int64_t context = config.context;
  for (const int64_t limit : {options.context, options.cache_tokens}) {
    if (limit > 0) context = std::min(context, limit);
  }
  return context;
}

int64_t cache_tokens_within(uint64_t bytes, const ModelConfig& config, SchedulerOptions options) {
  options.cache_tokens = 0;
  int64_t least = 1;  // pages
  int64_t most = std::min<int64_t>(
      options.max_running * (cache_layout(config, options).tokens / options.page_size), INT32_MAX);
  while (least < most) {
    const int64_t pages = (least + most + 1) / 2;
    options.cache_tokens = pages * options.page_size;
    if (static_cast<uint64_t>(cache_layout(config, options).bytes()) <= bytes) {
      least = pages;
    } else {
      most = pages - 1;
    }
  }
  return least * options.page_size;
}

}  // namespace shoal
