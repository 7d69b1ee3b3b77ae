// /v1/chat/completions
#pragma once

#include <mutex>

#include "shoal/grammar/grammar.h"
#include "shoal/openai/job.h"

namespace shoal::openai {

// Usable from many threads at once.
class ChatReader {
 public:
  explicit ChatReader(const Served& served) : served_(served) {}

  Job read(Parameters& parameters) const;

 private:
  const GrammarVocabulary& vocabulary() const;

  const Served& served_;
  // Built by the first request that needs it.
  mutable std::once_flag has_vocabulary_;
  mutable std::unique_ptr<GrammarVocabulary> vocabulary_;
};

// The ids for `messages`, `tools` and `chat_template_kwargs`.
std::vector<int32_t> read_chat_prompt(Parameters& parameters, const TextCodec& codec);

}  // namespace shoal::openai
