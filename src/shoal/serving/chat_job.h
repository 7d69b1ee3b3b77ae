// From a chat request to the engine's requests, and from their events back to a reply.
#pragma once

#include "shoal/serving/chat_request.h"
#include "shoal/serving/job.h"
#include "shoal/text/reply_parser.h"

namespace shoal::serving {

// Reads one answer's events.
class ReplyReader {
 public:
  // Without `several_calls`, only the first is passed on.
  ReplyReader(const ReplyOptions& options, bool several_calls)
      : parser_(options), several_calls_(several_calls) {}

  Reply add(const Event& event);
  int64_t reasoning_tokens() const { return reasoning_tokens_; }
  // Of all the text that it has been given, any of which it may still hold.
  uint64_t bytes() const { return bytes_; }

 private:
  ReplyParser parser_;
  bool several_calls_;
  std::string first_call_;
  int64_t reasoning_tokens_ = 0;
  uint64_t bytes_ = 0;
};

// Adds the chat's answers to the job, and gives a reader for each. With `streams_calls`, calls come in pieces
// if they are sure to be well formed. Throws ParameterError.
std::vector<ReplyReader> add_chat(Job& job, const ChatRequest& chat, bool streams_calls = false);

}  // namespace shoal::serving
