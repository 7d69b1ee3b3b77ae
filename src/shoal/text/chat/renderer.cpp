#include "shoal/text/chat/renderer.h"

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/text/chat/messages.h"

namespace shoal::chat {
namespace {

void add_template_args(const TemplateArgs& args, jinja::Origin origin, jinja::Variables& variables) {
  for (const auto& [name, text] : args) {
    check_argument_name(name);
    variables[name] = from_json_or_string(text, origin);
  }
}

}  // namespace

Renderer::Renderer(const Settings& settings, const Tokenizer& tokenizer, std::string model)
    : model_(std::move(model)) {
  for (const auto& [name, source] : settings.templates) {
    if (name != kDefaultTemplate && name != kToolTemplate) continue;
    Parsed& parsed = templates_[name] = {source.place};
    try {
      parsed.tree.emplace(source.text).add_spelling(spelling_);
    } catch (const InputError& fault) {
      parsed.error = fault.what();
    }
  }
  variables_["documents"] = jinja::Value::none();
  if (settings.eos) variables_["eos_token"] = jinja::Value::string(tokenizer.token(*settings.eos));
  for (const auto& [name, token] : tokenizer.named_tokens()) variables_[name] = jinja::Value::string(token);
  add_template_args(settings.template_args, jinja::Origin::own, variables_);
}

jinja::Rendering Renderer::render(std::span<const jinja::Value> messages, const jinja::Value& tools,
                                  bool add_generation_prompt, const TemplateArgs& extra_args) const {
  auto found = tools.is_present() ? templates_.find(kToolTemplate) : templates_.end();
  if (found == templates_.end()) found = templates_.find(kDefaultTemplate);
  if (found == templates_.end()) {
    fail_input("{} has no chat template; add --chat-template chatml, or name a Jinja file or another model",
               model_);
  }
  jinja::Variables all = variables_;
  add_template_args(extra_args, jinja::Origin::foreign, all);
  all["messages"] = jinja::Value(jinja::Items(messages.begin(), messages.end()));
  all["tools"] = tools;
  all["add_generation_prompt"] = jinja::Value(add_generation_prompt);
  const Parsed& parsed = found->second;
  try {
    if (!parsed.tree) throw InputError(parsed.error);
    return parsed.tree->render(std::move(all));
  } catch (const InputError& fault) {
    fail_input("chat template ({}), {}", parsed.place, fault.what());
  }
}

jinja::Text Renderer::probe(std::string_view messages, bool add_generation_prompt, std::string_view tools,
                            CallShape shape) const {
  const Conversation conversation = make_conversation(standard_messages(parse_json(messages, "probe")),
                                                      standard_tools(tools), std::nullopt, shape);
  // A template made for tools may refuse to run without a list of them.
  for (const jinja::Value& offered : {conversation.tools, jinja::Value(jinja::Items())}) {
    try {
      return render(conversation.messages, offered, add_generation_prompt).text;
    } catch (const InputError&) {
      if (conversation.tools.is_present()) break;
    }
  }
  return {};
}

bool Renderer::is_off(const std::string& variable, const TemplateArgs& extra_args) const {
  if (const auto extra = extra_args.find(variable); extra != extra_args.end())
    return extra->second == "false";
  const auto found = variables_.find(variable);
  return found != variables_.end() && found->second.is(jinja::Type::boolean) && !found->second.truth();
}

bool Renderer::reads(std::string_view variable) const {
  const auto is_broken = [](const auto& entry) { return !entry.second.tree; };
  return variable == kThinkingSwitch || spelling_.variables.contains(variable) ||
         std::ranges::any_of(templates_, is_broken);
}

}  // namespace shoal::chat
