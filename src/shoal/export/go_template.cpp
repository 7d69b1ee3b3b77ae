#include "shoal/export/go_template.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "shoal/base/error.h"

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

// Template source that writes a layout's text as it is, but for the placeholders.
std::string go_text(std::string_view text) {
  using Action = std::pair<std::string_view, std::string_view>;
  constexpr std::array kActions = {Action{kSystemPlaceholder, "{{ $.System }}"},
                                   Action{kToolsPlaceholder, R"({{ template "tools" $.Tools }})"},
                                   Action{kNamePlaceholder, "{{ $name }}"}};
  std::string source;
  while (!text.empty()) {
    size_t size = text.starts_with('{') ? 0 : quotable_size(text);
    const auto* action =
        std::ranges::find_if(kActions, [&](const Action& one) { return text.starts_with(one.first); });
    if (action != kActions.end()) {
      size = action->first.size();
      source += action->second;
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

// JSON as templates' tojson writes it: with spaces after commas and colons, and without Go's escapes for
// HTML.
constexpr std::string_view kGoSpacedJson =
    R"({{ define "spaced" }}{{ $all := json . }}{{ $quoted := false }}{{ $held := "" }})"
    R"({{ range $i := len $all }}{{ $byte := slice (slice $all $i) 0 1 }})"
    R"({{ if $held }}{{ $held = print $held $byte }})"
    R"({{ if or (eq (len $held) 6) (and (eq (len $held) 2) (ne $byte "u")) }})"
    R"({{ if eq $held "\\u003c" }}<{{ else if eq $held "\\u003e" }}>{{ else if eq $held "\\u0026" }}&)"
    R"({{ else }}{{ $held }}{{ end }}{{ $held = "" }}{{ end }})"
    R"({{ else if eq $byte "\\" }}{{ $held = $byte }})"
    R"({{ else }}{{ $byte }}{{ if eq $byte "\x22" }}{{ $quoted = not $quoted }})"
    R"({{ else if and (not $quoted) (eq $byte "," ":") }} {{ end }}{{ end }}{{ end }}{{ end }})";

std::string go_tool_list(const ToolLayout& layout) {
  constexpr std::string_view kTypeScript =
      "// {{ .Function.Description }}\ntype {{ .Function.Name }} = ({{ $all := .Function.Parameters }}"
      "{{ if $all.Properties }}_: {\n{{ range $key, $one := $all.Properties }}"
      "{{ with .Description }}// {{ . }}\n{{ end }}{{ $mark := \"?\" }}"
      "{{ range $all.Required }}{{ if eq . $key }}{{ $mark = \"\" }}{{ end }}{{ end }}"
      "{{ $key }}{{ $mark }}: {{ toTypeScriptType $one }},\n{{ end }}}{{ end }}) => any;";
  constexpr std::array<std::string_view, 4> kByListing = {
      "", R"({{ template "spaced" . }})", R"({{ template "spaced" .Function }})", kTypeScript};
  return fmt::format(
      R"({{{{ define "tools" }}}}{{{{ range $i, $_ := . }}}}{{{{ if $i }}}}{}{{{{ end }}}}{}{{{{ end }}}}{{{{ end }}}})",
      go_text(layout.between_tools), kByListing.at(static_cast<size_t>(layout.listing)));
}

std::string go_call(const CallFormat& format, const ToolLayout& layout) {
  const std::string name = "{{ $name }}" + go_text(layout.after_name);
  if (format.syntax == CallFormat::Syntax::kObject || format.syntax == CallFormat::Syntax::kJson)
    return name + R"({{ template "spaced" .Function.Arguments }})";
  const std::string as_json = R"({{ template "spaced" $value }})";
  const std::string as_text =
      layout.quote == "\"" ? as_json : go_text(layout.quote) + "{{ $value }}" + go_text(layout.quote);
  return name + "{{ $later := false }}{{ range $key, $value := .Function.Arguments }}" +
         go_choice("$later", go_text(layout.between_arguments), "") + "{{ $later = true }}" +
         go_text(format.key_open) + "{{ $key }}" + go_text(layout.after_key) +
         go_choice(R"(eq (printf "%T" $value) "string")", as_text, as_json) + go_text(format.padding) +
         go_text(format.value_close) + "{{ end }}";
}

// The text between $before and that item, which then becomes $before.
std::string go_joint(const ToolLayout& without, const ToolLayout& with, ChatItem after) {
  std::string source;
  for (int before = 0; before < static_cast<int>(ChatItem::end); ++before) {
    const auto text = [&](const ToolLayout& layout, bool is_late) {
      const auto found = layout.texts.find({static_cast<ChatItem>(before), after, is_late});
      return found == layout.texts.end() ? "" : go_text(found->second);
    };
    const auto either = [&](const ToolLayout& layout) {
      return go_choice("$late", text(layout, true), text(layout, after == ChatItem::end));
    };
    if (const std::string own = go_choice("$.System", either(with), either(without)); !own.empty())
      source += fmt::format("{{{{ if eq $before {} }}}}{}{{{{ end }}}}", before, own);
  }
  return source + fmt::format("{{{{ $before = {} }}}}", static_cast<int>(after));
}

}  // namespace

bool is_quotable(std::string_view text) {
  if (text.empty() || text.starts_with('"')) return false;
  while (const size_t size = quotable_size(text)) text.remove_prefix(size);
  return text.empty();
}

std::string go_chat_template(const ChatLayout& without, const ChatLayout& with) {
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

std::string go_tool_template(const CallFormat& format, const ToolLayout& without, const ToolLayout& with,
                             const std::string& plain) {
  const auto joint = [&](ChatItem after) { return go_joint(without, with, after); };
  // This branch is never taken. From its text, Ollama learns how a call starts.
  std::string source =
      "{{ if .ToolCalls }}" + (format.may_be_bare ? "" : go_text(format.opener)) + "{{ end }}";
  source += std::string(kGoSpacedJson) + go_tool_list(without);
  source +=
      R"({{ $uses := .Tools }}{{ $last := 0 }}{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $last = $i }})"
      R"({{ else if eq .Role "tool" }}{{ $uses = true }}{{ end }}{{ end }})";
  // Whatever comes first is laid out as if after a question.
  std::string tooled =
      R"({{ $before := 0 }}{{ $late := false }}{{ $name := "" }}{{ range $i, $_ := .Messages }})"
      R"({{ $late = ge $i $last }}{{ if or (eq .Role "user") (and (not $before) (ne .Role "system")) }})" +
      joint(ChatItem::question) +
      R"({{ end }}{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "tool" }})" +
      "{{ $name = or .ToolName $name }}" + joint(ChatItem::result) +
      R"({{ .Content }}{{ else if eq .Role "assistant" }})";
  tooled +=
      without.has_text_before_calls ? "{{ if or .Content (not .ToolCalls) }}" : "{{ if not .ToolCalls }}";
  tooled +=
      joint(ChatItem::answer) + "{{ .Content }}{{ end }}{{ range .ToolCalls }}{{ $name = .Function.Name }}" +
      joint(ChatItem::call) + go_call(format, without) + "{{ end }}{{ end }}{{ end }}" + joint(ChatItem::end);
  return source + go_choice("$uses", tooled, plain);
}

}  // namespace shoal
