// A reply as Anthropic's content blocks and events.
#pragma once

#include "shoal/serving/chat_job.h"

namespace shoal::serving {

// The signature of a thinking block. A client sends it back, so a thought that is not shown follows it there.
constexpr std::string_view kSignature = "shoal:";

struct MessageOptions {
  std::string model;
  bool streams = false;
  bool shows_thinking = true;
  int64_t max_tokens = 0;  // an answer that is cut off sooner has met the end of the context
};

std::unique_ptr<Writer> make_message_writer(ReplyReader reader, MessageOptions options);

// The same error in Anthropic's shape.
Response as_anthropic_error(const Response& error);

}  // namespace shoal::serving
