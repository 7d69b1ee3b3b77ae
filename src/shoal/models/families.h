// The families that shoal has.
#pragma once

#include <array>

#include "shoal/models/family.h"

namespace shoal {

using FamilyReader = std::unique_ptr<Family>(const JsonFields&);

FamilyReader read_deepseek_v3, read_gemma2, read_gemma3, read_gemma3_text, read_gemma4, read_gemma4_text,
    read_gemma4_unified, read_gemma4_unified_text, read_glm4_moe, read_glm4_moe_lite, read_gpt2, read_gpt_oss,
    read_granite, read_granite_moe, read_granite_hybrid, read_lfm2, read_lfm2_moe, read_lfm3, read_llama,
    read_ministral3, read_mistral, read_mistral3, read_mixtral, read_muse_glimmer, read_muse_glimmer_text,
    read_nemotron_h, read_olmo3, read_phi3, read_qwen2, read_qwen3, read_qwen3_5, read_qwen3_5_moe,
    read_qwen3_5_moe_text, read_qwen3_5_text, read_qwen3_moe, read_qwen3_next, read_qwen3_vl, read_smollm3;

struct FamilyEntry {
  std::string_view model_type;
  std::string_view architecture;  // transformers' class
  FamilyReader* read;
};

constexpr auto kFamilies = std::to_array<FamilyEntry>({
    {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
    {"gemma2", "Gemma2ForCausalLM", read_gemma2},
    {"gemma3", "Gemma3ForConditionalGeneration", read_gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3_text},
    {"gemma4", "Gemma4ForConditionalGeneration", read_gemma4},
    {"gemma4_text", "Gemma4ForCausalLM", read_gemma4_text},
    {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", read_gemma4_unified},
    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", read_gemma4_unified_text},
    {"glm4_moe", "Glm4MoeForCausalLM", read_glm4_moe},
    {"glm4_moe_lite", "Glm4MoeLiteForCausalLM", read_glm4_moe_lite},
    {"gpt2", "GPT2LMHeadModel", read_gpt2},
    {"gpt_oss", "GptOssForCausalLM", read_gpt_oss},
    {"granite", "GraniteForCausalLM", read_granite},
    {"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
    {"granitemoehybrid", "GraniteMoeHybridForCausalLM", read_granite_hybrid},
    {"lfm2", "Lfm2ForCausalLM", read_lfm2},
    {"lfm2_moe", "Lfm2MoeForCausalLM", read_lfm2_moe},
    {"lfm3", "Lfm3ForCausalLM", read_lfm3},
    {"llama", "LlamaForCausalLM", read_llama},
    {"ministral3", "Ministral3ForCausalLM", read_ministral3},
    {"mistral", "MistralForCausalLM", read_mistral},
    {"mistral3", "Mistral3ForConditionalGeneration", read_mistral3},
    {"mixtral", "MixtralForCausalLM", read_mixtral},
    {"muse_glimmer", "MuseGlimmerForConditionalGeneration", read_muse_glimmer},
    {"muse_glimmer_text", "MuseGlimmerTextModel", read_muse_glimmer_text},
    {"nemotron_h", "NemotronHForCausalLM", read_nemotron_h},
    {"olmo3", "Olmo3ForCausalLM", read_olmo3},
    {"phi3", "Phi3ForCausalLM", read_phi3},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", read_qwen3_5},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", read_qwen3_5_moe},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", read_qwen3_5_moe_text},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", read_qwen3_5_text},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
    {"qwen3_next", "Qwen3NextForCausalLM", read_qwen3_next},
    {"qwen3_vl", "Qwen3VLForConditionalGeneration", read_qwen3_vl},
    {"smollm3", "SmolLM3ForCausalLM", read_smollm3},
});

class GgufSource;
using GgufReader = void(GgufSource&);

GgufReader deepseek_from_gguf, gemma2_from_gguf, gemma3_from_gguf, gemma4_from_gguf, glm4_moe_from_gguf,
    gpt2_from_gguf, gpt_oss_from_gguf, granite_from_gguf, lfm_from_gguf, llama_from_gguf,
    ministral3_from_gguf, muse_glimmer_from_gguf, nemotron_h_from_gguf, olmo3_from_gguf, phi3_from_gguf,
    qwen3_next_from_gguf, qwen_from_gguf, smollm3_from_gguf;

struct GgufArchitecture {
  std::string_view name;
  std::string_view model_type;  // unless `read` finds that another fits
  GgufReader* read;
};

constexpr auto kGgufArchitectures = std::to_array<GgufArchitecture>({
    {"deepseek2", "deepseek_v3", deepseek_from_gguf},
    {"gemma2", "gemma2", gemma2_from_gguf},
    {"gemma3", "gemma3_text", gemma3_from_gguf},
    {"gemma4", "gemma4_text", gemma4_from_gguf},
    {"glm4moe", "glm4_moe", glm4_moe_from_gguf},
    {"gpt-oss", "gpt_oss", gpt_oss_from_gguf},
    {"gpt2", "gpt2", gpt2_from_gguf},
    {"granite", "granitemoehybrid", granite_from_gguf},
    {"granitehybrid", "granitemoehybrid", granite_from_gguf},
    {"granitemoe", "granitemoehybrid", granite_from_gguf},
    {"lfm2", "lfm2", lfm_from_gguf},
    {"lfm2moe", "lfm2_moe", lfm_from_gguf},
    {"lfm3", "lfm3", lfm_from_gguf},
    {"llama", "llama", llama_from_gguf},
    {"mistral3", "ministral3", ministral3_from_gguf},
    {"muse-glimmer", "muse_glimmer", muse_glimmer_from_gguf},
    {"nemotron_h", "nemotron_h", nemotron_h_from_gguf},
    {"nemotron_h_moe", "nemotron_h", nemotron_h_from_gguf},
    {"olmo2", "olmo3", olmo3_from_gguf},
    {"phi3", "phi3", phi3_from_gguf},
    {"qwen2", "qwen2", qwen_from_gguf},
    {"qwen3", "qwen3", qwen_from_gguf},
    {"qwen35", "qwen3_5_text", qwen3_next_from_gguf},
    {"qwen35moe", "qwen3_5_moe_text", qwen3_next_from_gguf},
    {"qwen3moe", "qwen3_moe", qwen_from_gguf},
    {"qwen3next", "qwen3_next", qwen3_next_from_gguf},
    {"qwen3vl", "qwen3_vl", qwen_from_gguf},
    {"smollm3", "smollm3", smollm3_from_gguf},
});

}  // namespace shoal
