#include "shoal/models/gguf_form.h"

#include <algorithm>
#include <numeric>

#include "shoal/formats/peft.h"

namespace shoal {

void GgufForm::set_attention(int64_t heads, int64_t kv_heads, int64_t head_dim) {
  settings["attention.head_count"] = heads;
  settings["attention.head_count_kv"] = kv_heads;
  settings["attention.key_length"] = settings["attention.value_length"] = head_dim;
}

void GgufForm::set_recurrence(const std::string& path, const nn::RecurrentConfig& config) {
  settings.insert({{"ssm.conv_kernel", config.taps},
                   {"ssm.state_size", config.key_dim},
                   {"ssm.group_count", config.key_heads},
                   {"ssm.time_step_rank", config.heads},
                   {"ssm.inner_size", config.values()}});
  names[path + ".conv1d"] = {{"ssm_conv1d"}};
  names[path + ".conv1d.weight"] = {{.name = "ssm_conv1d.weight", .shape = {-1, config.taps}}};
  names[path + ".dt_bias"] = {{"ssm_dt.bias"}};
  names[path + ".A_log"] = {{.name = "ssm_a", .is_log_rate = true}};
  names[path + ".norm"] = {{"ssm_norm"}};
  names[path + ".out_proj"] = {{"ssm_out"}};
}

void GgufForm::set_mamba2(const std::string& path, const nn::RecurrentConfig& config) {
  set_recurrence(path, config);
  names[path + ".in_proj"] = {{"ssm_in"}};
  names[path + ".A_log"][0].shape = {-1, 1};
  names[path + ".D"] = {{.name = "ssm_d", .shape = {-1, 1}}};
  names[path + ".norm"][0].shape = {-1, config.values() / config.key_heads};
}

bool GgufForm::takes_adapter(const std::string& tensor) const {
  return std::ranges::none_of(unadapted,
                              [&](const std::string& name) { return has_ending(tensor, name + ".weight"); });
}

void GgufForm::split(const std::string& path, int64_t each, const std::vector<std::string>& parts) {
  std::vector<GgufPlace>& places = names[path] = {};
  for (const std::string& part : parts) places.push_back({part, index_run(std::ssize(places) * each, each)});
}

std::vector<int64_t> index_run(int64_t first, int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

}  // namespace shoal
