// What a GGUF file says of each token.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace shoal {

// Numbered as in the file. Control tokens are hidden from the output; user-defined ones are shown.
enum class GgufTokenKind : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

// llama.cpp stops on tokens with these names unasked.
constexpr auto kNamesThatStop = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<end_of_turn>",
     "<|return|>", "<|call|>", "<turn|>", "<|tool_response>", "<eos>"});

// In a model whose name has "Phi-3" in it, all added tokens but these swallow the space after them.
constexpr auto kPhi3Unstripped = std::to_array<std::string_view>({"<unk>", "<s>", "<|endoftext|>"});

}  // namespace shoal
