#include "shoal/text/reply_format.h"

#include "shoal/text/tokenizer.h"

namespace shoal {

std::string_view call_opener(ToolStyle style) {
  if (style == ToolStyle::kHermes) return kHermesOpen;
  if (style == ToolStyle::kLlama3) return kLlamaOpen;
  return style == ToolStyle::kMistral ? kMistralOpen : "";
}

Reasoning find_reasoning(const Tokenizer& tokenizer, std::string_view prompt) {
  prompt = prompt.substr(0, prompt.find_last_not_of(" \t\r\n") + 1);
  if (prompt.ends_with(kThinkOpen)) return Reasoning::kOpen;
  if (prompt.ends_with(kThinkClose) || !tokenizer.token_id(kThinkOpen)) return Reasoning::kNever;
  return Reasoning::kOptional;
}

}  // namespace shoal
