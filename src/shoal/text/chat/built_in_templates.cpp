#include "shoal/text/chat/built_in_templates.h"

namespace shoal::chat {
namespace {

constexpr std::string_view kPlainOpening = R"({%- set turns = messages -%}
)";

constexpr std::string_view kToolsOpening = R"({%- set has_system = messages[0].role == 'system' -%}
{%- set turns = messages[1:] if tools and has_system else messages -%}
{%- if tools -%}
  {{ '<|im_start|>system\n' + (messages[0].content + '\n\n' if has_system else '') + 'These tools are at hand:\n' }}
  {%- for tool in tools -%}
    {{ tool.function | tojson }}{{ '\n' }}
  {%- endfor -%}
  {{ 'To use one, write <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call><|im_end|>\n' }}
{%- endif -%}
)";

constexpr std::string_view kTurnText = R"({%- for message in turns -%}
  {{ '<|im_start|>' + message.role + '\n' }}
  {%- if message.reasoning_content and (enable_thinking is not defined or enable_thinking) -%}
    {{ '<think>\n' + message.reasoning_content | trim + '\n</think>\n\n' }}
  {%- endif -%}
  {%- set content = message.content or '' -%}
  {{ content if content is string else content | tojson }}
)";

constexpr std::string_view kTurnCalls = R"(  {%- for call in message.tool_calls or [] -%}
    {{ ('\n' if content or not loop.first else '') + '<tool_call>' -}}
    {{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson -}}
    {{ '</tool_call>' }}
  {%- endfor -%}
)";

constexpr std::string_view kTurnEnd = R"(  {{- '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}
)";

}  // namespace

std::optional<std::string> built_in_template(std::string_view name) {
  if (name == "chatml") return std::string(kPlainOpening).append(kTurnText).append(kTurnEnd);
  if (name == "chatml-tools")
    return std::string(kToolsOpening).append(kTurnText).append(kTurnCalls).append(kTurnEnd);
  return std::nullopt;
}

}  // namespace shoal::chat
