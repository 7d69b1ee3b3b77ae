#include "shoal/export/gguf_chat.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
namespace {

// llama.cpp's Jinja has no \x or \u, so all but a few characters stand for themselves.
std::string plain_jinja_string(std::string_view text) {
  constexpr std::string_view kEscaped = "\\'\n\r";
  constexpr std::string_view kEscapes = "\\'nr";
  std::string literal = "'";
  for (const char character : text) {
    const size_t at = kEscaped.find(character);
    literal += at == std::string_view::npos ? std::string{character} : std::string{'\\', kEscapes[at]};
  }
  return literal + "'";
}

std::string plain_jinja_literal(const Json& value) {
  if (value.is_null()) return "none";
  if (value.is_string()) return plain_jinja_string(value.get<std::string>());
  if (!value.is_structured()) return dump_json(value);
  std::string items;
  for (const auto& [key, item] : value.items()) {
    if (!items.empty()) items += ", ";
    if (value.is_object()) items += plain_jinja_string(key) + ": ";
    items += plain_jinja_literal(item);
  }
  return value.is_object() ? "{ " + items + " }" : "[" + items + "]";
}

// For these a default would never apply.
bool is_defined_by_llama_cpp(std::string_view name) {
  return name == "enable_thinking" || name == "date_string" || name == "datetime" || name == "bos_token" ||
         name == "eos_token";
}

std::string gguf_template(const std::string& source, const chat::Settings& settings,
                          const Tokenizer& tokenizer) {
  std::map<std::string, Json> variables;
  // llama.cpp knows only eos_token and bos_token, and makes up the latter if there is none.
  if (!tokenizer.bos_id()) variables["bos_token"] = "";
  for (const auto& [name, token] : tokenizer.named_tokens()) {
    if (!is_defined_by_llama_cpp(name)) variables[name] = token;
  }
  for (const auto& [name, text] : settings.template_args)
    variables[name] = Json::accept(text) ? parse_json(text, name) : Json(text);

  std::string start;
  for (const auto& [name, value] : variables) {
    if (source.find(name) == std::string::npos) continue;
    const std::string set = fmt::format("{{% set {} = {} %}}", name, plain_jinja_literal(value));
    start += is_defined_by_llama_cpp(name)
                 ? set
                 : fmt::format("{{% if {} is undefined %}}{}{{% endif %}}", name, set);
  }
  if (settings.system) {
    const Json message = {{"role", "system"}, {"content", *settings.system}};
    start += "{% if 'system' not in messages | map(attribute='role') | list %}";
    start += "{% set messages = [" + plain_jinja_literal(message) + "] + messages %}{% endif %}";
  }
  // A line break after a tag is not output.
  return start.empty() ? source : start + "\n" + source;
}

}  // namespace

void add_gguf_templates(const ExportedModel& model, GgufMetadata& metadata) {
  const Tokenizer& tokenizer = model.description.codec->tokenizer();
  const chat::Settings& settings = model.description.codec->settings();
  std::vector<std::string> names;
  for (const auto& [name, source] : settings.templates) {
    const bool is_default = name == chat::kDefaultTemplate;
    metadata.add_text(is_default ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                      gguf_template(source.text, settings, tokenizer));
    if (!is_default) names.push_back(name);
  }
  if (!names.empty()) metadata.add_list("tokenizer.chat_templates", names);
}

bool gguf_adds_bos(const TextCodec& codec) {
  const auto starts_with_bos = [&](const std::vector<TokenId>& ids) {
    return !ids.empty() && ids.front() == codec.tokenizer().bos_id();
  };
  if (!starts_with_bos(codec.tokenizer().encode("a", true))) return false;
  try {
    return starts_with_bos(codec.encode_prompt(Json::array({{{"role", "user"}, {"content", "Hi"}}}), Json()));
  } catch (const InputError&) {
    return true;  // there is no template, or none that will do for plain chat
  }
}

}  // namespace shoal
