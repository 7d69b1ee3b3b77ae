#include "shoal/text/text_codec.h"

#include <algorithm>

#include "shoal/text/chat/settings.h"
#include "shoal/text/chat/targets.h"
#include "shoal/text/jinja/from_json.h"

namespace shoal {

// A template, or why it does not parse.
struct ParsedTemplate {
  std::string place;
  std::optional<jinja::Template> parsed;
  std::string error;

  explicit ParsedTemplate(const chat::TemplateSource& source) : place(source.place) {
    try {
      parsed.emplace(source.text);
    } catch (const InputError& fault) {
      error = fault.what();
    }
  }

  jinja::Rendering render(jinja::Variables variables) const {
    try {
      if (!parsed) throw InputError(error);
      return parsed->render(std::move(variables));
    } catch (const InputError& fault) {
      fail_input("chat template ({}), {}", place, fault.what());
    }
  }
};

namespace {

void add_template_args(const TemplateArgs& args, jinja::Origin origin, jinja::Variables& variables) {
  for (const auto& [name, text] : args) {
    chat::check_argument_name(name);
    variables[name] = from_json_or_string(text, origin);
  }
}

}  // namespace

struct TextCodec::State {
  TextFolders folder;
  Tokenizer tokenizer;
  chat::Settings settings;
  std::map<std::string, ParsedTemplate> templates;
  jinja::Variables variables;
  std::optional<TokenId> added_end;  // for a template that writes no token to end an answer

  State(const TextFolders& source, const ChatOptions& options)
      : folder(source),
        tokenizer(Tokenizer::load(source, options.new_tokens)),
        settings(chat::read_settings(source, tokenizer, options)) {
    for (const auto& [name, text] : settings.templates) templates.emplace(name, text);
    variables["documents"] = jinja::Value::none();
    if (settings.eos) variables["eos_token"] = jinja::Value::string(tokenizer.token(*settings.eos));
    for (const auto& [name, token] : tokenizer.named_tokens()) variables[name] = jinja::Value::string(token);
    add_template_args(settings.template_args, jinja::Origin::own, variables);
    if (const auto id = end_of_turn()) {
      settings.add_stop_token(*id);
    } else {
      added_end = settings.eos;
    }
  }

  const ParsedTemplate& template_for(const jinja::Value& tools) const {
    auto found = tools.is_present() ? templates.find(chat::kToolTemplate) : templates.end();
    if (found == templates.end()) found = templates.find(chat::kDefaultTemplate);
    if (found == templates.end()) {
      fail_input("{} has no chat template; give one with --chat-template FILE", folder.string());
    }
    return found->second;
  }

  jinja::Rendering render(std::span<const jinja::Value> messages, const jinja::Value& tools,
                          bool add_generation_prompt, const TemplateArgs& extra_args = {}) const {
    jinja::Variables all = variables;
    add_template_args(extra_args, jinja::Origin::foreign, all);
    all["messages"] = jinja::Value(jinja::Items(messages.begin(), messages.end()));
    all["tools"] = tools;
    all["add_generation_prompt"] = jinja::Value(add_generation_prompt);
    return template_for(tools).render(std::move(all));
  }

  jinja::Text render_json(const Json& messages, const Json& tools, bool add_generation_prompt,
                          const TemplateArgs& extra_args) const {
    const chat::Conversation conversation = chat::normalize(messages, tools, settings.system);
    return render(conversation.messages, conversation.tools, add_generation_prompt, extra_args).text;
  }

  std::optional<TokenId> end_of_turn() const {
    // A template made for tools may refuse to run without a list of them.
    for (const jinja::Value& tools : {jinja::Value::none(), jinja::Value(jinja::Items())}) {
      try {
        return chat::closing_token(tokenizer, render(chat::probe_conversation().messages, tools, false).text);
      } catch (const InputError&) {
        continue;  // a real fault shows when chat is used
      }
    }
    return std::nullopt;
  }
};

TextCodec TextCodec::load(const TextFolders& folders, const ChatOptions& options) {
  return TextCodec(std::make_shared<const State>(folders, options));
}

const Tokenizer& TextCodec::tokenizer() const { return state_->tokenizer; }

const chat::Settings& TextCodec::settings() const { return state_->settings; }

int32_t TextCodec::eos_id() const {
  const std::optional<TokenId>& eos = state_->settings.eos;
  if (!eos)
    fail_input("{} names no EOS token; set eos_token in its tokenizer_config.json", state_->folder.string());
  return *eos;
}

const std::vector<int32_t>& TextCodec::stop_tokens() const { return state_->settings.stop_tokens; }

bool TextCodec::has_template() const { return !state_->templates.empty(); }

std::string TextCodec::render(const Json& messages, const Json& tools, bool add_generation_prompt,
                              const TemplateArgs& extra_args) const {
  return std::string(state_->render_json(messages, tools, add_generation_prompt, extra_args).view());
}

std::vector<int32_t> TextCodec::encode_prompt(const Json& messages, const Json& tools,
                                              const TemplateArgs& extra_args) const {
  return chat::encode_rendered(tokenizer(), state_->render_json(messages, tools, true, extra_args)).ids;
}

TrainingTokens TextCodec::encode_for_training(const Json& messages, const Json& tools) const {
  const chat::Conversation conversation = chat::normalize(messages, tools, state_->settings.system);
  const auto render_part = [&](std::span<const jinja::Value> part, bool add_generation_prompt) {
    return state_->render(part, conversation.tools, add_generation_prompt);
  };
  TrainingTokens tokens =
      chat::mark_targets(tokenizer(), stop_tokens(), chat::find_answers(conversation, render_part));
  if (state_->added_end) chat::end_last_answer(tokens, stop_tokens(), *state_->added_end);
  tokens.has_tool_calls = std::ranges::any_of(conversation.messages, [](const jinja::Value& message) {
    return chat::field(message, "tool_calls").is_present();
  });
  tokens.has_tools = conversation.tools.truth();
  return tokens;
}

void TextCodec::save(FileSystem& files, const Path& folder) const {
  chat::write_settings(files, folder, state_->tokenizer, state_->settings);
}

}  // namespace shoal
