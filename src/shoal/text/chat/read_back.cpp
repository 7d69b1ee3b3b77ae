#include "shoal/text/chat/read_back.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "shoal/base/json.h"
#include "shoal/text/chat/messages.h"
#include "shoal/text/reply_parser.h"

namespace shoal::chat {
namespace {

// Its objects are equal whatever the order of their keys.
using UnorderedJson = nlohmann::json;

UnorderedJson given_calls(const Json& messages) {
  UnorderedJson calls = UnorderedJson::array();
  for (const Json& message : standard_messages(messages)) {
    if (!is_answer(message)) continue;
    for (const Json& call : member(message, "tool_calls")) {
      const Json arguments = parsed_if_text(call["function"]["arguments"], "arguments");
      calls.push_back(
          UnorderedJson::array({text_member(call["function"], "name"),
                                UnorderedJson(arguments.is_null() ? Json::object() : arguments)}));
    }
  }
  return calls;
}

}  // namespace

bool calls_read_back(const Tokenizer& tokenizer, std::span<const TokenId> stop_tokens,
                     const ReplyFormat& format, const TrainingTokens& tokens, const Json& messages,
                     const Json& tools) {
  if (format.calls == nullptr || format.calls->syntax == CallFormat::Syntax::kObject) return true;
  const UnorderedJson given = given_calls(messages);
  if (given.empty()) return true;

  const ReplyOptions options{.format = format,
                             .reasoning = Reasoning::kOptional,
                             .tools = std::make_shared<const Json>(standard_tools(tools))};
  UnorderedJson read = UnorderedJson::array();
  std::vector<TokenId> answer;
  for (size_t i = 0; i <= tokens.ids.size(); ++i) {
    if (i < tokens.ids.size() && tokens.is_target[i] && std::ranges::count(stop_tokens, tokens.ids[i]) == 0) {
      answer.push_back(tokens.ids[i]);
    } else if (!answer.empty()) {
      for (const ToolCall& call : parse_reply(tokenizer.decode(answer, false), options).calls)
        read.push_back(UnorderedJson::array({call.name, UnorderedJson(json_or_null(call.arguments))}));
      answer.clear();
    }
  }
  return read == given;
}

}  // namespace shoal::chat
