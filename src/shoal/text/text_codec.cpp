#include "shoal/text/text_codec.h"

#include <algorithm>
#include <mutex>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/base/wording.h"
#include "shoal/text/chat/messages.h"
#include "shoal/text/chat/read_back.h"
#include "shoal/text/chat/reply_probe.h"
#include "shoal/text/chat/style.h"
#include "shoal/text/chat/targets.h"

namespace shoal {
namespace {

// A conversation's text, and what of the conversation is not in it.
struct WrittenChat {
  chat::Conversation conversation;
  chat::TrainingText text;
  chat::Account account;
};

// Moves the leading system message to the start of the last question. False if there is no such pair.
bool fold_system_message(Json& messages, const std::optional<std::string>& given_system) {
  const bool has_own = messages[0]["role"] == "system";
  for (size_t i = messages.size(); i-- > 0 && (has_own || given_system);) {
    if (messages[i]["role"] != "user") continue;
    messages[i]["content"] =
        (has_own ? chat::text_of(messages[0]) : *given_system) + "\n\n" + chat::text_of(messages[i]);
    if (has_own) messages.erase(0);
    return true;
  }
  return false;
}

}  // namespace

struct TextCodec::State {
  enum class Use : uint8_t { prompt, continuing, training };

  TextFolders folder;
  Tokenizer tokenizer;
  chat::Settings settings;
  chat::Renderer renderer;
  std::optional<TokenId> end_of_turn;
  chat::ReplyHabits replies;

  State(const TextFolders& source, const ChatOptions& options)
      : folder(source),
        tokenizer(Tokenizer::load(source, options.new_tokens)),
        settings(chat::read_settings(source, tokenizer, options)),
        renderer(settings, tokenizer, source.string()),
        end_of_turn(chat::find_end_of_turn(renderer, tokenizer)),
        replies(chat::find_reply_habits(renderer, tokenizer)) {
    if (end_of_turn) settings.add_stop_token(*end_of_turn);
    for (const std::string& marker : replies.call_endings) {
      if (const std::optional<TokenId> token = tokenizer.token_id(marker)) settings.add_stop_token(*token);
    }
    for (const auto& [name, value] : options.template_args) {
      if (renderer.reads(name)) continue;
      const auto& known = renderer.spelling().variables;
      fail_input("--template-arg {}: the chat template has no variable of that name{}", name,
                 did_you_mean(name, {known.begin(), known.end()}));
    }
  }

  // Found on first use, so that plain text does not wait for it.
  const chat::Style& style() const {
    std::call_once(has_style_, [this] { style_.emplace(renderer, tokenizer, settings.stop_tokens); });
    return *style_;
  }

  // Throws InputError unless all is written that should be.
  WrittenChat write(Use use, const Json& given, const Json& given_tools, const TemplateArgs& args) const {
    const Json messages = chat::standard_messages(given);
    const Json tools = chat::standard_tools(given_tools);
    WrittenChat written = try_to_write(use, messages, tools, args, settings.system);
    const chat::Source* lost = written.account.lost;
    if (lost == nullptr) return written;

    // Mistral's templates put the system message into the last message, and forget it if that is a result.
    const bool is_system_lost = lost->message == 0 && lost->kind == chat::Source::Kind::content &&
                                chat::field(written.conversation.messages[0], "role").is_string("system");
    if (Json folded = messages;
        is_system_lost && style().writes_system && fold_system_message(folded, settings.system)) {
      written = try_to_write(use, folded, tools, args, std::nullopt);
      lost = written.account.lost;
      if (lost == nullptr) return written;
    }
    fail_input("the chat template does not write {}.\n{}", describe(*lost, written.conversation),
               lost->kind == chat::Source::Kind::reasoning ? way_to_reasoning(messages, tools, args)
                                                           : way_to_write(*lost, written.conversation));
  }

 private:
  WrittenChat try_to_write(Use use, const Json& messages, const Json& tools, const TemplateArgs& args,
                           const std::optional<std::string>& system) const {
    WrittenChat written{chat::make_conversation(messages, tools, system, replies.shape)};
    const chat::Conversation& conversation = written.conversation;
    const auto render = [&](std::span<const jinja::Value> part, bool add_generation_prompt) {
      return renderer.render(part, conversation.tools, add_generation_prompt, args);
    };
    if (use != Use::training) {
      written.text.text = render(conversation.messages, use == Use::prompt).text;
      written.account = account_for_prompt(conversation, written.text.text, style().habits);
    } else {
      written.text = find_answers(conversation, render);
      written.account = account_for_training(conversation, written.text.text, style().habits,
                                             renderer.is_off(chat::kThinkingSwitch, args));
    }
    return written;
  }

  std::string way_to_reasoning(const Json& messages, const Json& tools, const TemplateArgs& args) const {
    const bool has_tools = !tools.empty() || std::ranges::any_of(messages, [](const Json& message) {
      return message.contains("tool_calls");
    });
    std::string way = has_tools ? "--chat-template chatml-tools" : "--chat-template chatml";
    for (const char* name : {chat::kThinkingSwitch, "thinking"}) {
      TemplateArgs switched = args;
      if (!renderer.spelling().variables.contains(name) || !switched.emplace(name, "true").second) continue;
      if (try_to_write(Use::training, messages, tools, switched, settings.system).account.lost != nullptr)
        continue;
      way = fmt::format("--template-arg {}=true", name);
      break;
    }
    return fmt::format("To train on it, add {}; to leave it out, --template-arg {}=false.", way,
                       chat::kThinkingSwitch);
  }

  static std::string way_to_write(const chat::Source& lost, const chat::Conversation& conversation) {
    using Kind = chat::Source::Kind;
    if (lost.kind == Kind::key) return "Put a message's text under `content`.";
    if (lost.kind == Kind::tool)
      return "--chat-template chatml-tools writes tools and calls; --columns tools= leaves the tools out.";
    const jinja::Value& message = conversation.messages[lost.message];
    const jinja::Value role = chat::field(message, "role");
    if (role.is_string("tool") || chat::field(message, "tool_calls").is_present())
      return "--chat-template chatml-tools writes tools, calls and their results.";
    if (!role.text().foreign().empty())
      return "Give it the role system, user, assistant or tool, or add --chat-template chatml, which writes "
             "any.";
    return "--chat-template chatml writes every message.";
  }

  mutable std::once_flag has_style_;
  mutable std::optional<chat::Style> style_;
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

bool TextCodec::has_template() const {
  const auto& templates = state_->settings.templates;
  return templates.contains(chat::kDefaultTemplate) || templates.contains(chat::kToolTemplate);
}

const ReplyFormat& TextCodec::reply_format() const { return state_->replies.format; }

Reasoning TextCodec::reasoning_after(std::span<const int32_t> prompt) const {
  constexpr size_t kTailTokens = 32;
  return find_reasoning(tokenizer(),
                        tokenizer().decode(prompt.last(std::min(prompt.size(), kTailTokens)), false),
                        *reply_format().thought);
}

const std::vector<std::string>& TextCodec::call_endings() const { return state_->replies.call_endings; }

const std::vector<int32_t>& TextCodec::turn_markers() const { return state_->style().turn_markers; }

int32_t TextCodec::end_of_answer() const { return state_->end_of_turn ? *state_->end_of_turn : eos_id(); }

bool TextCodec::is_templated(std::string_view prompt) const {
  if (!has_template()) return false;
  const std::string& opener = state_->style().answer_opener;
  prompt = without_blanks(prompt);
  if (opener.empty() || prompt.find(opener) == std::string::npos) return false;
  // Text that starts by closing a turn has no turn of its own around it.
  const auto starts_prompt = [&](TokenId id) {
    return (id != state_->end_of_turn || id == tokenizer().bos_id()) &&
           prompt.starts_with(tokenizer().token(id));
  };
  return prompt.ends_with(opener) || std::ranges::any_of(turn_markers(), starts_prompt);
}

std::string TextCodec::render(const Json& messages, const Json& tools, bool add_generation_prompt,
                              const TemplateArgs& extra_args) const {
  chat::CallShape shape = state_->replies.shape;
  shape.as_text = false;  // as in transformers
  const chat::Conversation conversation = chat::make_conversation(
      chat::standard_messages(messages), chat::standard_tools(tools), state_->settings.system, shape);
  return std::string(
      state_->renderer.render(conversation.messages, conversation.tools, add_generation_prompt, extra_args)
          .text.view());
}

std::vector<int32_t> TextCodec::encode_prompt(const Json& messages, const Json& tools,
                                              const TemplateArgs& extra_args) const {
  const WrittenChat written = state_->write(State::Use::prompt, messages, tools, extra_args);
  return chat::encode_rendered(tokenizer(), turn_markers(), written.text.text).ids;
}

BegunAnswer TextCodec::encode_begun_answer(const Json& messages, const Json& tools,
                                           const TemplateArgs& extra_args) const {
  const WrittenChat written = state_->write(State::Use::continuing, messages, tools, extra_args);
  const chat::Conversation& conversation = written.conversation;
  const jinja::Value& last = conversation.messages.back();
  if (!chat::field(last, "role").is_string("assistant") || chat::field(last, "tool_calls").is_present())
    fail_input("only an assistant's message without tool calls can be continued");
  const jinja::Text& text = written.text.text;
  const jinja::Foreign* end = nullptr;
  for (const jinja::Foreign& span : text.foreign()) {
    const chat::Source& source = conversation.sources[span.source];
    if (source.message + 1 == conversation.messages.size() &&
        (source.kind == chat::Source::Kind::content || source.kind == chat::Source::Kind::reasoning))
      end = &span;
  }
  if (end == nullptr) fail_input("the chat template does not write the last message");
  const ThoughtFormat& thought = *reply_format().thought;
  const std::string_view words = text.view().substr(end->begin, end->end - end->begin);
  const bool is_thought = conversation.sources[end->source].kind == chat::Source::Kind::reasoning;
  const bool is_open = (is_thought || words.find(thought.open) != std::string::npos) &&
                       words.find(thought.close) == std::string::npos;
  return {chat::encode_rendered(tokenizer(), turn_markers(), text.slice(0, end->end)).ids,
          is_open ? Reasoning::kOpen : Reasoning::kNever};
}

TrainingTokens TextCodec::encode_for_training(const Json& messages, const Json& tools,
                                              const TemplateArgs& extra_args) const {
  WrittenChat written = state_->write(State::Use::training, messages, tools, extra_args);
  TrainingTokens tokens = chat::mark_targets(tokenizer(), turn_markers(), stop_tokens(), written.text);
  const std::optional<TokenId>& eos = state_->settings.eos;
  const chat::Conversation& conversation = written.conversation;
  // DeepSeek V3's template ends answers, but not a single call.
  const bool ends_with_call =
      !conversation.answers.empty() &&
      chat::field(conversation.messages[conversation.answers.back()], "tool_calls").is_present();
  const bool is_cut = (!state_->end_of_turn || ends_with_call) && eos &&
                      chat::end_last_answer(tokens, stop_tokens(), end_of_answer());

  tokens.notes = std::move(written.account.notes);
  if (is_cut && conversation.answers.back() + 1 < conversation.messages.size())
    tokens.notes.emplace_back(chat::kLaterMessagesNote);
  if (!chat::calls_read_back(tokenizer(), stop_tokens(), reply_format(), tokens, messages, tools))
    tokens.notes.emplace_back(chat::kMisreadCallNote);
  if (const auto marker = chat::quoted_marker(tokenizer(), turn_markers(), written.text.text))
    tokens.notes.push_back(fmt::format("{} inside a message stays text", tokenizer().token(*marker)));
  for (const auto& [name, value] : extra_args) {
    if (!state_->renderer.reads(name))
      tokens.notes.push_back(fmt::format("unused template argument: {:.40}", name));
  }
  return tokens;
}

void TextCodec::save(FileSystem& files, const Path& folder) const {
  chat::write_settings(files, folder, state_->tokenizer, state_->settings);
}

}  // namespace shoal
