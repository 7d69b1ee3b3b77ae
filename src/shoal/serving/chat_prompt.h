// From a request's conversation to the ids after which the model writes.
#pragma once

#include "shoal/serving/chat_request.h"

namespace shoal::serving {

struct ChatPrompt {
  std::vector<int32_t> ids;
  Reasoning reasoning = Reasoning::kNever;
  std::string begun;  // the text of the answer that is continued
};

// Throws ParameterError.
ChatPrompt chat_prompt(const ChatRequest& chat, const TextCodec& codec);

}  // namespace shoal::serving
