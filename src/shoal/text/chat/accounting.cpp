#include "shoal/text/chat/accounting.h"

#include <algorithm>
#include <array>

#include "shoal/text/reply_format.h"

namespace shoal::chat {
namespace {

using Kind = Source::Kind;

enum class Reach : uint8_t { none, part, whole };

// Templates trim and indent, so white space does not count.
size_t visible_bytes(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = jinja::character_at(text, at);
    if (!jinja::is_space(character)) count += character.size();
    at += character.size();
  }
  return count;
}

void add_strings(const jinja::Value& value, std::vector<std::string_view>& strings) {
  if (value.is(jinja::Type::text)) {
    strings.push_back(value.text().view());
  } else if (value.is(jinja::Type::list)) {
    for (const jinja::Value& item : value.list().items) add_strings(item, strings);
  } else if (value.is(jinja::Type::dict)) {
    for (const auto& [key, item] : value.dict().entries) {
      add_strings(key, strings);
      add_strings(item, strings);
    }
  }
}

size_t bytes_of_all(std::string_view text, std::string_view word) {
  size_t bytes = 0;
  for (size_t at = jinja::find_text(text, word); at != std::string::npos;
       at = jinja::find_text(text, word, at + word.size())) {
    bytes += word.size();
  }
  return bytes;
}

// A template may act on a word such as <think> or /no_think, and take it out of the text.
size_t bytes_of_commands(std::string_view text, const jinja::Spelling& spelling) {
  size_t bytes = bytes_of_all(text, kThinkOpen) + bytes_of_all(text, kThinkClose);
  for (const std::string& word : spelling.strings) {
    const bool is_command = word.size() > 2 && std::string_view("</[").find(word[0]) != std::string::npos &&
                            word.find_first_of(" \n") == std::string::npos;
    if (is_command && word != kThinkOpen && word != kThinkClose) bytes += bytes_of_all(text, word);
  }
  return bytes;
}

size_t bytes_to_escape(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return byte == '\\' || byte == '\'' || byte == '"'; });
}

class Ledger {
 public:
  Ledger(const Conversation& conversation, const jinja::Text& text, const TemplateHabits& habits)
      : conversation_(conversation), habits_(habits), written_(conversation.sources.size()) {
    for (const auto& [begin, end, source] : text.foreign())
      written_[source].push_back(text.view().substr(begin, end - begin));
  }

  // Calls `judge` with each source that is not written whole, until it returns false.
  template <class Judge>
  Account run(const Judge& judge) {
    for (size_t i = 1; i < written_.size(); ++i) {
      const Source& source = conversation_.sources[i];
      const Reach reach = reach_of(source, written_[i]);
      if (reach == Reach::whole || judge(source, reach)) continue;
      account_.lost = &source;
      break;
    }
    return std::move(account_);
  }

  bool excuse(std::string note) {
    if (std::ranges::count(account_.notes, note) == 0) account_.notes.push_back(std::move(note));
    return true;
  }

  // A key is metadata, unless its message has nothing else.
  bool excuse_key(const Source& key) {
    const auto has_text = [&](const char* name) {
      const jinja::Value value = field(conversation_.messages[key.message], name);
      return value.is(jinja::Type::text) ? jinja::kept_by_strip(value.text().view()).end > 0
                                         : value.is_present();
    };
    const bool may_be_text =
        key.name != "name" && key.name != "id" && key.value.truth() && !key.value.is_number();
    if (may_be_text &&
        std::ranges::none_of(std::array{"content", "tool_calls", "reasoning_content"}, has_text))
      return false;
    return excuse(fmt::format("unused message key: {:.40}", key.name));
  }

  bool has_calls(const Source& source) const {
    return field(conversation_.messages[source.message], "tool_calls").is_present();
  }
  bool is_assistants(const Source& source) const {
    return field(conversation_.messages[source.message], "role").is_string("assistant");
  }

 private:
  Reach reach_of(const Source& source, const std::vector<std::string_view>& written) const {
    std::vector<std::string_view> given;
    add_strings(source.value, given);
    if (source.kind == Kind::key) {
      const bool is_used = given.empty() ? habits_.spelling.strings.contains(source.name) : !written.empty();
      return is_used ? Reach::whole : Reach::none;
    }
    if (given == written) return Reach::whole;
    size_t reached = 0;
    for (const std::string_view text : written) reached += visible_bytes(text);
    size_t needed = 0;
    for (const std::string_view text : given) needed += visible_bytes(text);
    size_t excused = 0;
    if (reached < needed) {
      for (const std::string_view text : given) excused += bytes_of_commands(text, habits_.spelling);
      // A template that escapes a value writes those characters as its own.
      for (const std::string_view text : given)
        excused += source.kind == Kind::call ? bytes_to_escape(text) : 0;
    }
    if (reached + excused >= needed) return Reach::whole;
    return reached > 0 ? Reach::part : Reach::none;
  }

  const Conversation& conversation_;
  const TemplateHabits& habits_;
  std::vector<std::vector<std::string_view>> written_;  // by source
  Account account_;
};

}  // namespace

Account account_for_prompt(const Conversation& conversation, const jinja::Text& text,
                           const TemplateHabits& habits) {
  Ledger ledger(conversation, text, habits);
  return ledger.run([&](const Source& source, Reach reach) {
    if (source.kind == Kind::key) return ledger.excuse_key(source);
    if (source.kind != Kind::content) return source.kind != Kind::call;
    return ledger.is_assistants(source) && (reach == Reach::part || ledger.has_calls(source));
  });
}

Account account_for_training(const Conversation& conversation, const jinja::Text& text,
                             const TemplateHabits& habits, bool drops_reasoning) {
  if (conversation.answers.empty()) return {};
  const size_t last = conversation.answers.back();
  Ledger ledger(conversation, text, habits);
  return ledger.run([&](const Source& source, Reach reach) {
    if (source.kind == Kind::tool) return false;
    if (source.message > last) return ledger.excuse(kLaterMessagesNote);
    if (source.kind == Kind::key) return ledger.excuse_key(source);
    const bool is_earlier = source.message < last && ledger.is_assistants(source);
    if (source.kind == Kind::reasoning) {
      if (drops_reasoning) return ledger.excuse("reasoning is left out, as enable_thinking is false");
      return is_earlier && habits.knows_reasoning &&
             ledger.excuse("the chat template leaves out the reasoning of earlier turns");
    }
    const bool is_by_design =
        reach == Reach::part || (ledger.has_calls(source) && habits.writes_text_beside_calls);
    return source.kind == Kind::content && is_earlier && is_by_design &&
           ledger.excuse("the chat template leaves out some of the text of earlier answers");
  });
}

std::string describe(const Source& source, const Conversation& conversation) {
  if (source.kind == Kind::tool) return fmt::format("the tool '{:.40}'", source.name);
  if (source.message < conversation.added_messages) return "the system message";
  const std::string message =
      fmt::format("message {} ({:.40})", source.message + 1 - conversation.added_messages,
                  field(conversation.messages[source.message], "role").text().view());
  if (source.kind == Kind::call) return fmt::format("the call of '{:.40}' in {}", source.name, message);
  if (source.kind == Kind::key)
    return fmt::format("`{:.40}`, which is all that {} has", source.name, message);
  return fmt::format("the {} of {}", source.kind == Kind::reasoning ? "reasoning" : "text", message);
}

}  // namespace shoal::chat
