#include "shoal/text/chat/reply_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "shoal/base/strings.h"
#include "shoal/text/call_reader.h"

namespace shoal::chat {
namespace {

constexpr std::string_view kProbeName = "probe_call";
// The backslash shows whether the template escapes strings.
constexpr std::string_view kProbeArguments = R"({"x":"probe_value\\n"})";
constexpr std::string_view kProbeTools = R"([{"name": "probe_tool", "description": "Probes.", "parameters": {
  "type": "object", "properties": {"x": {"type": "string", "description": "Any."}}, "required": ["x"]}}])";
constexpr std::string_view kProbeResult =
    R"(, {"role": "tool", "tool_call_id": "abcdefghi", "content": "1"})";

bool contains_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

bool spells(const Renderer& renderer, std::string_view part) {
  return std::ranges::any_of(renderer.spelling().strings,
                             [&](const std::string& text) { return contains_text(text, part); });
}

std::string render_call(const Renderer& renderer, CallShape shape, std::string_view more = "") {
  const std::string messages = fmt::format(
      R"([{{"role": "user", "content": "Hello"}}, {{"role": "assistant", "tool_calls": [
          {{"id": "abcdefghi", "name": "{}", "arguments": {}}}]}}{}])",
      kProbeName, kProbeArguments, more);
  return std::string(renderer.probe(messages, false, kProbeTools, shape).view());
}

const ThoughtFormat* find_thought_format(const Renderer& renderer, const Tokenizer& tokenizer) {
  // Any template may know <think>, if only to take it out of messages.
  for (const ThoughtFormat* format : thought_formats().subspan(1)) {
    if (spells(renderer, format->open)) return format;
  }
  for (const ThoughtFormat* format : thought_formats()) {
    if (!format->has_channels() && (tokenizer.token_id(format->close) || spells(renderer, format->open)))
      return format;
  }
  return &kThinkTags;
}

// Where the probe's block starts in `text`, if that has the format's markers.
size_t find_block(std::string_view text, const CallFormat& format) {
  const size_t name = text.find(kProbeName);
  if (name == std::string::npos) return name;
  if (format.has_header()) {
    if (!text.substr(0, name).ends_with(format.headers[0].before)) return std::string::npos;
    const size_t end = text.find(kHeaderEnd, name);
    return end == std::string::npos ? end : end + kHeaderEnd.size();
  }
  if (!format.may_be_bare) return text.rfind(format.opener, name);
  // Many unknown formats have an object with "arguments" inside them.
  const bool is_same =
      text.substr(name + kProbeName.size()).starts_with(fmt::format("\"{}", format.after_name));
  return is_same ? text.rfind('{', name) : std::string::npos;
}

// What follows the probe's call in `text`; nothing unless the format reads that call.
std::optional<std::string_view> after_call(std::string_view text, const CallFormat& format) {
  const size_t begin = find_block(text, format);
  if (begin == std::string::npos) return std::nullopt;
  const CallBlock block = read_call_block(text.substr(begin), format, nullptr, kProbeName);
  if (block.calls.empty() || block.calls[0].name != kProbeName) return std::nullopt;
  if (block.calls[0].arguments != kProbeArguments && format.syntax != CallFormat::Syntax::kObject)
    return std::nullopt;
  return text.substr(begin + block.size);
}

// What follows the call where a result does. DeepSeek V3's template leaves the block open, so no format reads
// it.
std::string_view after_answered_call(std::string_view text, const CallFormat& format,
                                     std::string_view alone) {
  return after_call(text, format).value_or(text.starts_with(alone) ? text.substr(alone.size()) : "");
}

// Tags without bars, such as <tool_response>, are text that a model may also write.
void add_ending(std::string_view text, std::vector<std::string>& endings) {
  text = without_blanks(text);
  const std::string marker(text.substr(0, text.find('>') + 1));
  if (marker.starts_with("<|") || marker.starts_with("<｜")) endings.push_back(marker);
}

}  // namespace

ReplyHabits find_reply_habits(const Renderer& renderer, const Tokenizer& tokenizer) {
  ReplyHabits habits{.format = {.thought = find_thought_format(renderer, tokenizer)}};
  const ThoughtFormat& thought = *habits.format.thought;
  habits.format.expects_thought = spells(renderer, thought.open) || spells(renderer, thought.close) ||
                                  spells(renderer, "thinking") || spells(renderer, "reasoning");
  if (!spells(renderer, "tool")) return habits;
  const std::string plain = render_call(renderer, {});
  std::string text = plain;
  for (const CallShape shape : {CallShape{.has_text_arguments = true}, CallShape{.has_null_content = true},
                                CallShape{.has_text_arguments = true, .has_null_content = true}}) {
    if (contains_text(text, "probe_value")) break;
    text = render_call(renderer, shape);
    if (contains_text(text, "probe_value")) habits.shape = shape;
  }
  if (!contains_text(text, "probe_value")) {
    // SmolLM3's asks for calls, and expects them back as content.
    habits.shape.as_text = contains_text(plain, kHermesOpen);
    if (habits.shape.as_text && contains_text(plain, "probe_tool"))
      habits.format.calls = &call_format("Hermes");
    return habits;
  }
  for (const CallFormat& format : call_formats()) {
    if (format.has_header() && !habits.format.thought->has_channels()) continue;
    const std::optional<std::string_view> rest = after_call(text, format);
    if (!rest) continue;
    habits.format.calls = &format;
    add_ending(*rest, habits.call_endings);
    add_ending(after_answered_call(render_call(renderer, habits.shape, kProbeResult), format, text),
               habits.call_endings);
    break;
  }
  return habits;
}

}  // namespace shoal::chat
