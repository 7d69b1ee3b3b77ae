#include "shoal/text/reply_probe.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/text/reply_parser.h"

namespace shoal {
namespace {

constexpr std::string_view kProbeTools = R"([{"name": "probe_tool", "description": "Probes.", "parameters": {
  "type": "object", "properties": {"x": {"type": "string", "description": "Any."}}, "required": ["x"]}}])";
constexpr std::string_view kProbeQuestion = R"([{"role": "user", "content": "Hello"}])";
constexpr std::string_view kProbeCall = R"([{"role": "user", "content": "Hello"}, {"role": "assistant",
  "tool_calls": [{"id": "abcdefghi", "name": "probe_call", "arguments": {"x": "y"}}]}])";

// A template that refuses the probe writes nothing.
std::string render_probe(const TextCodec& codec, std::string_view messages, bool add_generation_prompt) {
  try {
    return codec.render(parse_json(messages, "probe"), parse_json(kProbeTools, "probe"),
                        add_generation_prompt);
  } catch (const InputError&) {
    return "";
  }
}

// The style whose parser reads the call that the template wrote, with its name at `name`.
ToolStyle style_that_reads(std::string_view text, size_t name) {
  for (const ToolStyle style : {ToolStyle::kHermes, ToolStyle::kMistral}) {
    const size_t begin = text.rfind(call_opener(style), name);
    if (begin != std::string::npos && !parse_reply(text.substr(begin), {.style = style}).calls.empty())
      return style;
  }
  // Many unknown styles have an object with "arguments" inside them.
  const bool is_llama = text.substr(name).starts_with(R"(probe_call", "parameters": {)");
  return is_llama ? ToolStyle::kLlama3 : ToolStyle::kNone;
}

}  // namespace

ToolStyle find_tool_style(const TextCodec& codec) {
  const std::string answered = render_probe(codec, kProbeCall, false);
  if (const size_t name = answered.find("probe_call"); name != std::string::npos)
    return style_that_reads(answered, name);
  // SmolLM3's asks for calls, and expects them back as content.
  const std::string prompt = render_probe(codec, kProbeQuestion, true);
  const bool asks =
      prompt.find("probe_tool") != std::string::npos && prompt.find(kHermesOpen) != std::string::npos;
  return asks ? ToolStyle::kHermes : ToolStyle::kNone;
}

}  // namespace shoal
