// The families that shoal has.
#pragma once

#include <array>

#include "shoal/models/family.h"

namespace shoal {

using FamilyReader = std::unique_ptr<Family>(const JsonFields&);

FamilyReader read_gemma3, read_gemma3_text, read_gpt2, read_granite, read_granite_hybrid, read_granite_moe,
    read_llama, read_mistral, read_mixtral, read_qwen2, read_qwen3, read_qwen3_moe;

struct FamilyEntry {
  std::string_view model_type;
  std::string_view architecture;  // transformers' class
  FamilyReader* read;
};

constexpr auto kFamilies = std::to_array<FamilyEntry>({
    {"gemma3", "Gemma3ForConditionalGeneration", read_gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3_text},
    {"gpt2", "GPT2LMHeadModel", read_gpt2},
    {"granite", "GraniteForCausalLM", read_granite},
    {"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
    {"granitemoehybrid", "GraniteMoeHybridForCausalLM", read_granite_hybrid},
    {"llama", "LlamaForCausalLM", read_llama},
    {"mistral", "MistralForCausalLM", read_mistral},
    {"mixtral", "MixtralForCausalLM", read_mixtral},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
});

}  // namespace shoal
