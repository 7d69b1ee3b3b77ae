#include "shoal/export/modelfile.h"

#include <utf8proc.h>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/export/chat_layout.h"
#include "shoal/export/gguf_chat.h"
#include "shoal/export/gguf_settings.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
namespace {

// The size of the first character, if it is safe between triple quotes, or else 0. A Modelfile has no
// escapes: quotes in a row may end a value, and its parser drops what Go does not count as printable.
size_t quotable_size(std::string_view text) {
  if (text == "\"" || text.starts_with("\"\"")) return 0;
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  if (size <= 0) return 0;
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_printable = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO;
  return is_printable || code == ' ' || code == '\t' || code == '\n' ? size : 0;
}

bool is_quotable(std::string_view text) {
  if (text.empty() || text.starts_with('"')) return false;
  while (const size_t size = quotable_size(text)) text.remove_prefix(size);
  return text.empty();
}

// Template source that writes a layout's text as it is, but for the system message.
std::string go_text(std::string_view text) {
  std::string source;
  while (!text.empty()) {
    size_t size = text.starts_with('{') ? 0 : quotable_size(text);
    if (text.starts_with(kSystemPlaceholder)) {
      size = kSystemPlaceholder.size();
      source += "{{ $.System }}";
    } else if (size > 0) {
      source += text.substr(0, size);
    } else {
      size = 1;
      source += fmt::format(R"({{{{ "\x{:02x}" }}}})", static_cast<uint8_t>(text.front()));
    }
    text.remove_prefix(size);
  }
  return source;
}

std::string go_choice(std::string_view condition, const std::string& yes, const std::string& no) {
  if (yes == no) return yes;
  return fmt::format("{{{{ if {} }}}}{}{{{{ else }}}}{}{{{{ end }}}}", condition, yes, no);
}

ChatLayout layout_for_ollama(const ExportedModel& model, bool with_system) {
  const TextCodec& codec = *model.description.codec;
  std::optional<ChatLayout> layout = find_chat_layout(codec, with_system);
  if (!layout) {
    fail_input(
        "the chat template of {} does more than put fixed text around each message, so it cannot be "
        "rewritten for Ollama; use --format gguf, or give another with --chat-template",
        model.name());
  }
  if (gguf_adds_bos(codec)) {  // then Ollama adds it, and would make two
    const std::string_view bos = codec.tokenizer().token(*codec.tokenizer().bos_id());
    for (std::string* start :
         {&layout->before_only_question, &layout->before_first_question, &layout->before_greeting}) {
      if (start->starts_with(bos)) start->erase(0, bos.size());
    }
  }
  return *layout;
}

bool takes_system_message(const TextCodec& codec) {
  try {
    const Json messages = {{{"role", "system"}, {"content", kSystemPlaceholder}},
                           {{"role", "user"}, {"content", "Hi"}}};
    return codec.render(messages, Json(), true).find(kSystemPlaceholder) != std::string::npos;
  } catch (const InputError&) {
    return false;
  }
}

// Under a template that has no place for it, the system message opens the first question.
ChatLayout layout_with_system(const ExportedModel& model) {
  if (takes_system_message(*model.description.codec)) return layout_for_ollama(model, true);
  ChatLayout layout = layout_for_ollama(model, false);
  layout.before_greeting =
      fmt::format("{}{}{}", layout.before_first_question, kSystemPlaceholder, layout.before_answer);
  for (std::string* start : {&layout.before_only_question, &layout.before_first_question})
    *start += fmt::format("{}\n\n", kSystemPlaceholder);
  return layout;
}

std::string go_template(const ExportedModel& model) {
  const ChatLayout without = layout_for_ollama(model, false);
  const ChatLayout with = layout_with_system(model);
  const auto text = [&](std::string ChatLayout::* part) {
    return go_choice("$.System", go_text(with.*part), go_text(without.*part));
  };
  const auto question = [&](std::string ChatLayout::* if_last, std::string ChatLayout::* otherwise) {
    return go_choice("eq (len (slice $.Messages $i)) 1", text(if_last), text(otherwise));
  };
  return R"({{ $previous := "" }}{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }})" +
         go_choice("$previous",
                   question(&ChatLayout::before_last_question, &ChatLayout::before_later_question),
                   question(&ChatLayout::before_only_question, &ChatLayout::before_first_question)) +
         R"({{ .Content }}{{ $previous = .Role }}{{ else if eq .Role "assistant" }})" +
         go_choice("$previous", text(&ChatLayout::before_answer), text(&ChatLayout::before_greeting)) +
         R"({{ .Content }}{{ $previous = .Role }}{{ end }}{{ end }}{{ if eq $previous "user" }})" +
         text(&ChatLayout::ending) + "{{ end }}";
}

std::string chat_instructions(const ExportedModel& model, Reporter& reporter) {
  const TextCodec& codec = *model.description.codec;
  if (!codec.has_template()) return "TEMPLATE \"\"\"{{ .Prompt }}\"\"\"\n";
  std::string text = fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", go_template(model));
  // When an answer fills the context, Ollama drops the oldest tokens but for this many.
  const size_t opening =
      codec.tokenizer().encode(layout_for_ollama(model, false).before_first_question, true).size();
  text += fmt::format("PARAMETER num_keep {}\n", opening);
  const chat::Settings& settings = codec.settings();
  // The template falls back on it anyway; this is for `ollama show`.
  if (settings.system && is_quotable(*settings.system))
    text += fmt::format("SYSTEM \"\"\"{}\"\"\"\n", *settings.system);
  for (const auto& [name, source] : settings.templates) {
    if (source.text.find("tools") == std::string::npos) continue;
    reporter.warn("the Modelfile's template leaves out tools; for tool calls use llama.cpp or 'shoal serve'");
    break;
  }
  return text;
}

std::string parameter_instructions(const ExportedModel& model) {
  const TextCodec& codec = *model.description.codec;
  std::string text;
  for (const TokenId id : codec.stop_tokens()) {
    // Ollama also stops on their ids, which the GGUF file lists.
    const std::string_view token = codec.tokenizer().token(id);
    const bool is_one_line = token.find_first_of("\"\n") == std::string_view::npos;
    if (codec.tokenizer().is_special(id) && is_one_line && is_quotable(token))
      text += fmt::format("PARAMETER stop \"{}\"\n", token);
  }
  // Ollama drops old messages only to fit num_ctx. If that is more than the model takes, it then drops the
  // first tokens, and the system message with them. A long context is left to Ollama, for memory's sake.
  constexpr int64_t kLongestStatedContext = 8192;
  if (const int64_t context = gguf_form_of(model).context; context <= kLongestStatedContext)
    text += fmt::format("PARAMETER num_ctx {}\n", context);
  // All of them, since Ollama's defaults are not transformers'.
  const Sampling sampling = own_generation_defaults(model.source).sampling;
  if (sampling.repetition_penalty != 1) text += "PARAMETER repeat_last_n -1\n";
  return text + fmt::format(
                    "PARAMETER temperature {}\nPARAMETER top_k {}\nPARAMETER top_p {}\nPARAMETER min_p {}\n"
                    "PARAMETER repeat_penalty {}\n",
                    sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                    sampling.repetition_penalty);
}

}  // namespace

std::string modelfile(const ExportedModel& model, std::string_view weights_file, Reporter& reporter) {
  if (!model.description.codec)
    fail_input("{} has no tokenizer, which Ollama needs; name one with --tokenizer", model.name());
  return fmt::format("FROM ./{}\n{}{}", weights_file, chat_instructions(model, reporter),
                     parameter_instructions(model));
}

}  // namespace shoal
