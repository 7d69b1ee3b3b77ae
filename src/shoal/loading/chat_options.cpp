#include <algorithm>
#include <array>

#include "shoal/base/text_file.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/model_source.h"
#include "shoal/text/chat/built_in_templates.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
namespace {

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
  if (std::optional<std::string> built_in = chat::built_in_template(name.string())) return *built_in;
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
  ChatOptions options = {.system = recipe.system};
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
