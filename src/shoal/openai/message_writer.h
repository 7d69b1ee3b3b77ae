// An answer's events as an assistant's message, whole or in deltas.
#pragma once

#include "shoal/openai/job.h"
#include "shoal/text/reply_parser.h"

namespace shoal::openai {

struct MessageOptions {
  ReplyOptions reply;
  bool streams = false;
  bool several_calls = true;  // otherwise only the first is passed on
  bool scores = false;
};

std::unique_ptr<ChoiceWriter> make_message_writer(Tokenizer tokenizer, const MessageOptions& options);

}  // namespace shoal::openai
