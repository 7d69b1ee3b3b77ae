#include "shoal/export/gguf_settings.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"

namespace shoal {
namespace {

class GgufSettingsBuilder {
 public:
  explicit GgufSettingsBuilder(const ExportedModel& model)
      : model_(model), config_(model.description.config) {
    const std::string& family = config_.family;
    if (family == "mistral" || family == "mixtral") {
      result_.architecture = "llama";
    } else {
      result_.architecture = family == "qwen3_moe" ? "qwen3moe" : family;
    }
  }

  GgufSettings build(Reporter& reporter) && {
    refuse_other_arithmetic();
    add_general();
    add_sizes(usable_context(reporter));
    if (config_.layers_with_experts() > 0) add_experts();
    if (config_.rotary) add_rotary();
    add_sampling();
    return std::move(result_);
  }

 private:
  bool is(std::string_view architecture) const { return result_.architecture == architecture; }
  void add_size(const std::string& key, int64_t value) {
    result_.metadata.add_u32(result_.architecture + "." + key, value);
  }
  void add_number(const std::string& key, double value) {
    result_.metadata.add_f32(result_.architecture + "." + key, value);
  }

  void refuse_other_arithmetic() const {
    const op::Nonlinearity function = config_.feed_forward.function;
    if (is("gpt2") && function != op::Nonlinearity::gelu_tanh)
      refuse_for_gguf(model_, "an activation_function other than gelu_new");
    if (!is("gpt2") && function != op::Nonlinearity::silu)
      refuse_for_gguf(model_, "a hidden_act other than silu");
    const auto usual_scale = static_cast<float>(1 / std::sqrt(config_.head_dim));
    if (config_.layers.back().attention_scale != usual_scale)
      refuse_for_gguf(model_, "scale_attn_by_inverse_layer_idx, or scale_attn_weights turned off");
    if (is("qwen2") && config_.heads * config_.head_dim != config_.width)
      refuse_for_gguf(model_, "a head_dim other than hidden_size / num_attention_heads in Qwen2");
    if (config_.qk_norm && config_.output_bias) refuse_for_gguf(model_, "attention_bias in Qwen3");
    if (!is("qwen3moe")) return;
    if (config_.layers_with_experts() != std::ssize(config_.layers))
      refuse_for_gguf(model_, "layers without experts (mlp_only_layers, decoder_sparse_step)");
    if (!config_.mixture.renormalize) refuse_for_gguf(model_, "norm_topk_prob turned off");
  }

  int64_t usable_context(Reporter& reporter) const {
    const int64_t context = gguf_context(config_);
    if (context < config_.context) {
      reporter.warn(fmt::format("llama.cpp has no sliding_window for {}, so the context is cut from {} to {}",
                                config_.family, config_.context, context));
    }
    return context;
  }

  void add_general() {
    result_.metadata.add_text("general.architecture", result_.architecture);
    result_.metadata.add_text("general.type", "model");
    result_.metadata.add_u32("general.quantization_version", 2);
  }

  void add_sizes(int64_t context) {
    add_size("vocab_size", config_.vocabulary);
    add_size("context_length", context);
    add_size("block_count", std::ssize(config_.layers));
    add_size("embedding_length", config_.width);
    add_size("feed_forward_length", config_.feed_forward.inner);
    add_size("attention.head_count", config_.heads);
    add_size("attention.head_count_kv", config_.kv_heads);
    add_size("attention.key_length", config_.head_dim);
    add_size("attention.value_length", config_.head_dim);
    add_number(is("gpt2") ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
               config_.norm_epsilon);
  }

  void add_experts() {
    add_size("expert_count", config_.mixture.experts);
    add_size("expert_used_count", config_.mixture.top_k);
    add_size("expert_feed_forward_length", config_.mixture.expert.inner);
  }

  // ModelConfig has the resulting frequencies, but llama.cpp mostly wants what they were made from.
  void add_rotary() {
    const Json json = parse_json(model_.description.config_json, "the config");
    const JsonFields fields(json, model_.source.config_file.string());
    const JsonFields rope = fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
    const double theta =
        rope.number("rope_theta", fields.number("rope_theta", config_.family == "mixtral" ? 1e6 : 1e4));
    add_size("rope.dimension_count", config_.head_dim);
    add_number("rope.freq_base", theta);

    const std::string kind = rope.text("rope_type", rope.text("type", "default"));
    const auto is_usual = [&](const char* key, double usual) {
      return !rope.is_set(key) || rope.number(key) == usual;
    };
    const bool is_usual_yarn = kind == "yarn" && is_usual("beta_fast", 32) && is_usual("beta_slow", 1) &&
                               rope.flag("truncate", true);
    double implied_scale = 1;
    if (kind == "linear") {
      add_scaling(kind, rope.number("factor"));
    } else if (is_usual_yarn) {
      const std::string key = "original_max_position_embeddings";
      const double original = fields.number(key, rope.number(key, config_.context));
      const double factor = rope.number("factor", config_.context / original);
      add_scaling(kind, factor);
      add_size("rope.scaling.original_context_length", std::llround(original));
      implied_scale += 0.1 * std::log(std::max(factor, 1.0));
    } else if (kind != "default") {
      list_frequencies(kind, theta);
    }
    if (static_cast<float>(implied_scale) != config_.rotary->scale)
      add_number("rope.scaling.attn_factor", config_.rotary->scale / implied_scale);
  }

  void add_scaling(const std::string& kind, double factor) {
    result_.metadata.add_text(result_.architecture + ".rope.scaling.type", kind);
    add_number("rope.scaling.factor", factor);
  }

  void list_frequencies(const std::string& kind, double theta) {
    if (!is("llama")) {
      refuse_for_gguf(model_, fmt::format("{} rope scaling{} in {}", kind,
                                          kind == "yarn" ? " with beta_fast, beta_slow or truncate" : "",
                                          config_.family));
    }
    const std::vector<float>& frequencies = config_.rotary->frequencies;
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const double unscaled = std::pow(theta, -static_cast<double>(i) / frequencies.size());
      result_.frequency_divisors.push_back(unscaled / frequencies[i]);
    }
  }

  // llama.cpp samples unless told otherwise, and by default penalises only the last 64 tokens.
  void add_sampling() {
    const Sampling sampling = own_generation_defaults(model_.source).sampling;
    GgufMetadata& metadata = result_.metadata;
    metadata.add_f32("general.sampling.temp", sampling.temperature);
    if (sampling.repetition_penalty != 1) {
      metadata.add_f32("general.sampling.penalty_repeat", sampling.repetition_penalty);
      metadata.add_i32("general.sampling.penalty_last_n", -1);
    }
    if (sampling.temperature == 0) return;
    // transformers' order. llama.cpp's own applies the temperature after the filters.
    metadata.add_text("general.sampling.sequence",
                      "penalties;dry;temperature;top_n_sigma;top_k;top_p;min_p;typ_p;xtc");
    metadata.add_i32("general.sampling.top_k", sampling.top_k);
    metadata.add_f32("general.sampling.top_p", sampling.top_p);
    metadata.add_f32("general.sampling.min_p", sampling.min_p);
  }

  const ExportedModel& model_;
  const ModelConfig& config_;
  GgufSettings result_;
};

}  // namespace

GgufSettings gguf_settings(const ExportedModel& model, Reporter& reporter) {
  return GgufSettingsBuilder(model).build(reporter);
}

int64_t gguf_context(const ModelConfig& config) {
  int64_t context = config.context;
  for (const LayerConfig& layer : config.layers) {
    if (layer.window > 0) context = std::min(context, layer.window);
  }
  return context;
}

void add_gguf_file_type(GgufType type, GgufMetadata& metadata) {
  // llama.cpp numbers files as it does tensors, but for these two.
  int file_type = static_cast<int>(type);
  if (type == GgufType::q8_0) file_type = 7;
  if (type == GgufType::bf16) file_type = 32;
  metadata.add_u32("general.file_type", file_type);
}

void refuse_for_gguf(const ExportedModel& model, std::string_view feature) {
  fail_input("{} has {}, which llama.cpp cannot represent; --format hf can", model.name(), feature);
}

}  // namespace shoal
