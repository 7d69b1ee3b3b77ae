#include "shoal/text/chat/settings.h"

#include <algorithm>
#include <limits>

#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/jinja/lexer.h"
#include "shoal/jinja/printing.h"
#include "shoal/text/generation_keys.h"

namespace shoal::chat {
namespace {

constexpr const char* kOptionsFile = "chat_options.json";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kMoreTemplates = "additional_chat_templates";
// Starts the one line that gives the saved options to other programs that read the template.
constexpr std::string_view kDefaultsMark = "{# The defaults of chat_options.json #}";

Json object_if_found(const Path& file) { return file.empty() ? Json::object() : read_json_object(file); }

Path template_path(const Path& folder, const std::string& name) {
  if (name == kDefaultTemplate) return folder / kTemplateFile;
  return folder / kMoreTemplates / (name + ".jinja");
}

std::string string_setting(const Json& value, const Path& file, std::string_view key) {
  if (!value.is_string()) fail_input("{}: {} must be a string", file.string(), key);
  return value.get<std::string>();
}

using Templates = std::map<std::string, TemplateSource>;

// "chat_template" is a string, or a list of {name, template}. Anything else is no template.
Templates embedded_templates(const Path& file) {
  const Json found = object_if_found(file).value("chat_template", Json());
  Templates templates;
  const auto add = [&](const Json& name, const Json& text) {
    if (!name.is_string() || !text.is_string()) return;
    // Saving makes a file of each.
    if (!is_plain_file_name(name.get<std::string>()))
      fail_input("{}: {} cannot be the name of a chat template", file.string(), dump_json(name));
    templates[name.get<std::string>()] = {.text = text.get<std::string>(), .place = file.string()};
  };
  add(kDefaultTemplate, found);
  for (const Json& entry : found) {
    if (entry.is_object()) add(entry.value("name", Json()), entry.value("template", Json()));
  }
  return templates;
}

Templates templates_in(const Path& folder) {
  const TextFolders here(folder);
  Templates templates;
  const auto add = [&](const std::string& name, const Path& file) {
    templates[name] = {.text = read_file(file), .place = file.string()};
  };
  if (const Path more = here.find(kMoreTemplates); !more.empty()) {
    if (!std::filesystem::is_directory(more)) fail_input("{} is not a folder of templates", more.string());
    for (const Path name : list_folder(more)) {
      if (name.extension() == ".jinja") add(name.stem(), more / name);
    }
  }
  if (const Path file = here.find(kTemplateFile); !file.empty()) add(kDefaultTemplate, file);
  for (const char* file : {kTokenizerConfig, "chat_template.json"}) {
    if (!templates.contains(kDefaultTemplate)) templates.merge(embedded_templates(here.find(file)));
  }
  return templates;
}

void read_templates(const TextFolders& folders, Settings& settings) {
  for (const Path& folder : folders.all()) {
    if (!settings.templates.contains(kDefaultTemplate)) settings.templates.merge(templates_in(folder));
  }
  if (folders.find(kOptionsFile).empty()) return;
  for (auto& [name, source] : settings.templates) {
    if (source.text.starts_with(kDefaultsMark)) source.text.erase(0, source.text.find('\n') + 1);
  }
}

void read_saved_options(const Path& file, Settings& settings) {
  const Json saved = object_if_found(file);
  if (saved.contains("system")) settings.system = string_setting(saved["system"], file, "system");
  const Json args = saved.value("template_args", Json::object());
  if (!args.is_object()) fail_input("{}: template_args must be an object", file.string());
  for (const auto& entry : args.items()) settings.template_args[entry.key()] = dump_json(entry.value());
}

// Some configs say "none" with -1.
std::vector<TokenId> eos_ids(const Json& config, const Path& file) {
  std::vector<TokenId> ids;
  for (const Json& id : config.value("eos_token_id", Json())) {
    if (!id.is_number_integer() || id > std::numeric_limits<TokenId>::max()) {
      fail_input("{}: eos_token_id must be a token id or a list of them", file.string());
    }
    if (id >= 0) ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void read_stop_tokens(const TextFolders& folders, const Tokenizer& tokenizer, const ChatOptions& options,
                      Settings& settings) {
  const Path model_file = folders.find("config.json");
  const GenerationKeys generation = read_generation_keys(folders);
  std::vector<TokenId> of_model = eos_ids(object_if_found(model_file), model_file);
  // A model made from nothing has no file, and takes its tokenizer's.
  if (!model_file.empty() && !options.config_changes.empty())
    std::ranges::copy(eos_ids(parse_json(options.config_changes, "--config"), "--config"),
                      std::back_inserter(of_model));
  settings.eos = tokenizer.eos_id();
  if (!settings.eos && !of_model.empty()) settings.eos = of_model.front();
  for (const TokenId id : eos_ids(generation.values, generation.place)) settings.add_stop_token(id);
  for (const TokenId id : of_model) settings.add_stop_token(id);
  if (settings.eos) settings.add_stop_token(*settings.eos);
  settings.generation_config = dump_json(generation.values);
}

// Statements that apply the options unless the caller gives others. Empty if there are none.
std::string defaults_line(const Settings& settings, const Tokenizer& tokenizer) {
  std::string line;
  for (const auto& [name, text] : settings.template_args) {
    const jinja::Text literal = to_repr(from_json_or_string(text, jinja::Origin::own));
    const std::string assignment = "{% set " + name + " = " + std::string(literal.view()) + " %}";
    const bool always_defined = name == "documents" || tokenizer.named_tokens().contains(name);
    line += always_defined ? assignment
                           : fmt::format("{{% if {} is not defined %}}{}{{% endif %}}", name, assignment);
  }
  if (settings.system) {
    line += "{% if not messages | selectattr('role', 'equalto', 'system') | list %}";
    line += "{% set messages = [{'role': 'system', 'content': ";
    line += to_repr(jinja::Value::string(*settings.system)).view();
    line += "}] + messages %}{% endif %}";
  }
  return line.empty() ? line : fmt::format("{}{}\n", kDefaultsMark, line);
}

void write_json_file(FileSystem& files, const Path& file, const Json& value) {
  write_atomically(files, file, dump_json(value, 2) + "\n");
}

void write_tokenizer(FileSystem& files, const Path& folder, const Tokenizer& tokenizer,
                     const Settings& settings) {
  Json config = Json::object();
  for (const auto& [name, text] : tokenizer.saved_files()) {
    if (name == kTokenizerConfig) {
      config = parse_json(text, name);
    } else {
      write_atomically(files, folder / name, text);
    }
  }
  config.erase("chat_template");
  drop_local_paths(config);
  for (const auto& [key, value] : tokenizer.pinned_settings()) config[key] = value;
  // An adapter's folder has no config.json to fall back on, and templates ask the tokenizer.
  if (settings.eos && config["eos_token"].is_null()) config["eos_token"] = tokenizer.token(*settings.eos);
  write_json_file(files, folder / kTokenizerConfig, config);
}

void write_options(FileSystem& files, const Path& file, const Settings& settings) {
  Json options = Json::object();
  if (settings.system) options["system"] = *settings.system;
  for (const auto& [name, text] : settings.template_args) {
    options["template_args"][name] = Json::accept(text) ? parse_json(text, name) : Json(text);
  }
  if (options.empty()) {
    files.remove_all(file);
  } else {
    write_json_file(files, file, options);
  }
}

}  // namespace

void Settings::add_stop_token(TokenId id) {
  if (std::ranges::count(stop_tokens, id) == 0) stop_tokens.push_back(id);
}

void drop_local_paths(Json& config) {
  const Json all = config;
  for (const auto& [key, value] : all.items()) {
    if (key.ends_with("_path") || key.ends_with("_file") || key.ends_with("_dir")) config.erase(key);
  }
}

void check_argument_name(const std::string& name) {
  if (!jinja::is_identifier(name)) {
    fail_input("template argument '{}': a name has only letters, digits and underscores", name);
  }
  for (const char* taken :
       {"messages", "tools", "add_generation_prompt", "true", "false", "none", "True", "False", "None"}) {
    if (name == taken) fail_input("template argument '{}': this name is reserved", name);
  }
}

Settings read_settings(const TextFolders& folders, const Tokenizer& tokenizer, const ChatOptions& options) {
  Settings settings;
  if (options.template_text) {
    settings.templates[kDefaultTemplate] = {.text = *options.template_text, .place = "--chat-template"};
  } else {
    read_templates(folders, settings);
  }
  read_saved_options(folders.find(kOptionsFile), settings);
  if (options.system) settings.system = options.system;
  for (const auto& [name, text] : options.template_args) settings.template_args[name] = text;
  read_stop_tokens(folders, tokenizer, options, settings);
  return settings;
}

void write_settings(FileSystem& files, const Path& folder, const Tokenizer& tokenizer,
                    const Settings& settings) {
  files.make_folders(folder);
  write_tokenizer(files, folder, tokenizer, settings);
  for (const auto& [name, source] : settings.templates) {
    const Path file = template_path(folder, name);
    files.make_folders(file.parent_path());
    write_atomically(files, file, defaults_line(settings, tokenizer) + source.text);
  }
  write_options(files, folder / kOptionsFile, settings);

  Json generation = parse_json(settings.generation_config, kGenerationConfigFile);
  drop_local_paths(generation);
  generation.erase("_from_model_config");  // it is no longer a copy of config.json's values
  if (!settings.stop_tokens.empty()) generation["eos_token_id"] = settings.stop_tokens;
  write_json_file(files, folder / kGenerationConfigFile, generation);
}

}  // namespace shoal::chat
