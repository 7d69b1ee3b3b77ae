// An answer's events as an assistant's message, whole or in deltas.
#pragma once

#include "shoal/serving/chat_job.h"
#include "shoal/serving/openai/choices.h"

namespace shoal::serving {

struct ChatChoiceOptions {
  bool streams = false;
  bool scores = false;
  bool has_function_call = false;  // the form of a call that goes with the parameter `functions`
};

std::unique_ptr<ChoiceWriter> make_chat_choice(Tokenizer tokenizer, ReplyReader reader,
                                               const ChatChoiceOptions& options);

}  // namespace shoal::serving
