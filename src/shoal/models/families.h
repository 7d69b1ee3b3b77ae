// The families that shoal has.
#pragma once

#include <array>

#include "shoal/models/family.h"

namespace shoal {

using FamilyReader = std::unique_ptr<Family>(const JsonFields&);

FamilyReader read_gemma3, read_gemma3_text, read_gemma4, read_gemma4_text, read_gemma4_unified,
    read_gemma4_unified_text, read_glm4_moe, read_gpt2, read_granite, read_granite_moe, read_granite_hybrid,
    read_lfm2, read_lfm2_moe, read_llama, read_ministral3, read_mistral, read_mistral3, read_mixtral,
    read_muse_glimmer, read_olmo3, read_phi3, read_qwen2, read_qwen3, read_qwen3_5, read_qwen3_5_moe,
    read_qwen3_5_moe_text, read_qwen3_5_text, read_qwen3_moe, read_qwen3_next, read_qwen3_vl, read_smollm3;

struct FamilyEntry {
  std::string_view model_type;
  std::string_view architecture;  // transformers' class
  FamilyReader* read;
};

constexpr auto kFamilies = std::to_array<FamilyEntry>({
    {"gemma3", "Gemma3ForConditionalGeneration", read_gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3_text},
    {"gemma4", "Gemma4ForConditionalGeneration", read_gemma4},
    {"gemma4_text", "Gemma4ForCausalLM", read_gemma4_text},
    {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", read_gemma4_unified},
    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", read_gemma4_unified_text},
    {"glm4_moe", "Glm4MoeForCausalLM", read_glm4_moe},
    {"gpt2", "GPT2LMHeadModel", read_gpt2},
    {"granite", "GraniteForCausalLM", read_granite},
    {"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
    {"granitemoehybrid", "GraniteMoeHybridForCausalLM", read_granite_hybrid},
    {"lfm2", "Lfm2ForCausalLM", read_lfm2},
    {"lfm2_moe", "Lfm2MoeForCausalLM", read_lfm2_moe},
    {"llama", "LlamaForCausalLM", read_llama},
    {"ministral3", "Ministral3ForCausalLM", read_ministral3},
    {"mistral", "MistralForCausalLM", read_mistral},
    {"mistral3", "Mistral3ForConditionalGeneration", read_mistral3},
    {"mixtral", "MixtralForCausalLM", read_mixtral},
    {"muse_glimmer", "MuseGlimmerForConditionalGeneration", read_muse_glimmer},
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

}  // namespace shoal
