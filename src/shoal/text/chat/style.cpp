#include "shoal/text/chat/style.h"

#include <algorithm>
#include <set>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/text/chat/targets.h"
#include "shoal/text/reply_format.h"

namespace shoal::chat {
namespace {

constexpr std::string_view kQuestionProbe = R"([{"role": "user", "content": "Hello"}])";
constexpr std::string_view kAnswerProbe =
    R"([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])";
constexpr std::string_view kReasoningProbe = R"([{"role": "user", "content": "Hello"},
  {"role": "assistant", "reasoning_content": "Hm", "content": "Hi"}])";
constexpr std::string_view kRoundsProbe = R"([{"role": "user", "content": "Hello"},
  {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Hello"}])";
constexpr std::string_view kSystemProbe =
    R"([{"role": "system", "content": "probe_text"}, {"role": "user", "content": "Hello"}])";
constexpr std::string_view kCallProbe = R"([{"role": "user", "content": "Hello"}, {"role": "assistant",
  "content": "probe_text", "tool_calls": [{"id": "abcdefghi", "name": "probe_call", "arguments": {"x": "probe_value"}}]}])";
constexpr std::string_view kResultProbe = R"([{"role": "user", "content": "Hello"},
  {"role": "function_call", "content": {"name": "probe_call", "arguments": {}}}, {"role": "tool", "content": "1"}])";
constexpr std::string_view kToolsProbe = R"([{"name": "probe_call", "description": "Probes.", "parameters": {
  "type": "object", "properties": {"x": {"type": "string", "description": "Any."}}, "required": ["x"]}}])";

bool has(const jinja::Text& text, std::string_view part) {
  return text.view().find(part) != std::string::npos;
}

// From the end of the first foreign text up to the next.
std::string_view after_question(const jinja::Text& text) {
  const std::vector<jinja::Foreign>& foreign = text.foreign();
  if (foreign.empty()) return "";
  return text.view().substr(0, foreign.size() > 1 ? foreign[1].begin : text.size()).substr(foreign[0].end);
}

std::string find_answer_opener(const Renderer& renderer) {
  const jinja::Text asked = renderer.probe(kQuestionProbe, true);
  const jinja::Text answered = renderer.probe(kAnswerProbe, false);
  std::string_view opener = after_question(asked);
  opener = opener.substr(0, opener.find(kThinkOpen));
  const size_t shared = std::ranges::mismatch(opener, after_question(answered)).in1 - opener.begin();
  return std::string(without_blanks(opener.substr(0, shared)));
}

std::vector<TokenId> find_turn_markers(const Renderer& renderer, const Tokenizer& tokenizer,
                                       std::span<const TokenId> stop_tokens, const jinja::Text& with_system) {
  std::set<TokenId> markers;
  // Templates also put markers together, as in '<|' + role + '|>'.
  std::string spelt =
      fmt::format("{}{}", with_system.view(), renderer.probe(kResultProbe, true, kToolsProbe).view());
  for (const std::string& text : renderer.spelling().strings) spelt += text + " ";
  for (const TokenId id : tokenizer.encode(spelt, false)) {
    if (tokenizer.is_special(id)) markers.insert(id);
  }
  for (const auto& [name, token] : tokenizer.named_tokens()) {
    const std::optional<TokenId> id = tokenizer.token_id(token);
    if (id && tokenizer.is_special(*id)) markers.insert(*id);
  }
  markers.insert(stop_tokens.begin(), stop_tokens.end());

  // DeepSeek's role markers are not special. Nor are the runs of white space that some tokenizers add.
  const jinja::Text rounds = renderer.probe(kRoundsProbe, true);
  const std::string_view turns =
      rounds.foreign().empty() ? "" : rounds.view().substr(rounds.foreign()[0].end);
  for (const TokenId id : tokenizer.encode(turns, false)) {
    const std::string_view token = tokenizer.token(id);
    if (token.size() > 2 && (token.starts_with('<') || token.starts_with('['))) markers.insert(id);
  }
  std::vector<TokenId> added;
  for (const AddedToken& token : tokenizer.added_tokens()) {
    if (markers.contains(token.id) && token.content != kThinkOpen && token.content != kThinkClose)
      added.push_back(token.id);
  }
  return added;
}

}  // namespace

Style::Style(const Renderer& renderer, const Tokenizer& tokenizer, std::span<const TokenId> stop_tokens)
    : habits{renderer.spelling()}, answer_opener(find_answer_opener(renderer)) {
  const auto is_about_reasoning = [](const std::string& text) {
    return text == "reasoning_content" || text == "thinking" || text == "reasoning" || text == kThinkClose;
  };
  habits.knows_reasoning = std::ranges::any_of(habits.spelling.strings, is_about_reasoning);
  const jinja::Text call = renderer.probe(kCallProbe, false, kToolsProbe);
  habits.writes_text_beside_calls = has(call, "probe_text");
  const jinja::Text with_system = renderer.probe(kSystemProbe, true);
  writes_system = has(with_system, "probe_text");
  turn_markers = find_turn_markers(renderer, tokenizer, stop_tokens, with_system);
}

std::optional<TokenId> find_end_of_turn(const Renderer& renderer, const Tokenizer& tokenizer) {
  const std::vector<TokenId> closing = closing_tokens(tokenizer, renderer.probe(kAnswerProbe, false));
  if (closing.empty()) return std::nullopt;
  if (closing.size() == 1) return closing[0];
  // Inkling ends the reasoning and the answer alike, and then the turn.
  const jinja::Text thought = renderer.probe(kReasoningProbe, false);
  const std::vector<jinja::Foreign>& texts = thought.foreign();
  const bool ends_reasoning_too =
      texts.size() == 3 && has(thought.slice(texts[1].end, texts[2].begin), tokenizer.token(closing[0]));
  return closing[ends_reasoning_too ? 1 : 0];
}

}  // namespace shoal::chat
