#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/text_file.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/model_source.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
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

// The chat templates that --chat-template knows by name: chatml and chatml-tools. Nothing for any other name.
std::optional<std::string> built_in_template(std::string_view name) {
  if (name == "chatml") return std::string(kPlainOpening).append(kTurnText).append(kTurnEnd);
  if (name == "chatml-tools")
    return std::string(kToolsOpening).append(kTurnText).append(kTurnCalls).append(kTurnEnd);
  return std::nullopt;
}

// Jinja drops one line break at the end of a template.
std::string without_last_line_break(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string template_of_model(const std::string& model) {
  Reporter silent;
  const TextCodec codec = TextCodec::load(open_model(model, "", HubFiles::tokenizer, silent).text_folder);
  const auto& templates = codec.settings().templates;
  const auto plain = templates.find(chat::kDefaultTemplate);
  const auto for_tools = templates.find(chat::kToolTemplate);
  if (plain == templates.end()) fail_input("{} has no chat template", model);
  if (for_tools == templates.end()) return plain->second.text;
  return fmt::format("{{% if tools is not none %}}\n{}{{% else %}}\n{}{{% endif %}}",
                     without_last_line_break(for_tools->second.text),
                     without_last_line_break(plain->second.text));
}

std::string template_named(const Path& name) {
  if (std::optional<std::string> built_in = built_in_template(name.string())) return *built_in;
  std::error_code ignored;
  const bool is_file = path_exists(name) ? !std::filesystem::is_directory(name, ignored)
                                         : std::ranges::count(std::array{".jinja", ".jinja2", ".j2", ".txt"},
                                                              name.extension()) > 0;
  if (is_file) return read_text_file(name);
  try {
    return template_of_model(name.string());
  } catch (const InputError& error) {
    fail_input("--chat-template {} is not chatml, chatml-tools or a file. As a model: {}", name.string(),
               error.what());
  }
}

}  // namespace

ChatOptions chat_options(const Recipe& recipe) {
  ChatOptions options = {.system = recipe.system, .config_changes = recipe.config};
  for (const auto& [name, value] : recipe.template_arg) {
    // Templates are written by Python's users, and as text "False" would be true.
    options.template_args[name] = value == "False"  ? "false"
                                  : value == "True" ? "true"
                                  : value == "None" ? "null"
                                                    : value;
  }
  if (!recipe.chat_template.empty()) options.template_text = template_named(recipe.chat_template);
  return options;
}

}  // namespace shoal
