// A model's chat templates, with the variables that they are given.
#pragma once

#include <map>
#include <span>

#include "shoal/jinja/template.h"
#include "shoal/text/chat/conversation.h"
#include "shoal/text/chat/settings.h"

namespace shoal::chat {

// Turns a reasoning model's thinking on and off, in most templates.
constexpr const char* kThinkingSwitch = "enable_thinking";

// Immutable, and usable from many threads at once. A fault in a template shows only when it is rendered.
class Renderer {
 public:
  // `model` is for messages.
  Renderer(const Settings& settings, const Tokenizer& tokenizer, std::string model);

  // `extra_args` override the settings'. Throws InputError if there is no template, if it does not parse, or
  // if it raises an exception.
  jinja::Rendering render(std::span<const jinja::Value> messages, const jinja::Value& tools,
                          bool add_generation_prompt, const TemplateArgs& extra_args = {}) const;

  // What is written for messages given as JSON text; empty if the template refuses them.
  jinja::Text probe(std::string_view messages, bool add_generation_prompt, std::string_view tools = "",
                    CallShape shape = {}) const;

  // Whether the variable was set to false.
  bool is_off(const std::string& variable, const TemplateArgs& extra_args) const;

  const jinja::Spelling& spelling() const { return spelling_; }
  // Whether a template argument of this name can have an effect. True of any, if a template does not parse.
  bool reads(std::string_view variable) const;

 private:
  // A template, or why it does not parse.
  struct Parsed {
    std::string place;
    std::optional<jinja::Template> tree;
    std::string error;
  };

  std::string model_;
  std::map<std::string, Parsed> templates_;
  jinja::Variables variables_;
  jinja::Spelling spelling_;
};

}  // namespace shoal::chat
