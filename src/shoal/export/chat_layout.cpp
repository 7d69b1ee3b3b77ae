#include "shoal/export/chat_layout.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal {
namespace {

// Questions are the even turns. The text does not survive a template that escapes it or changes its case.
std::string made_up_turn(int turn) { return fmt::format("Turn {} \"says\" & <ends> Here", turn); }

// The texts before each message from `first` up to `turns`, and after the last. Empty if a message is not
// there as given.
std::vector<std::string> texts_around_turns(const TextCodec& codec, bool with_system, int turns,
                                            int first = 0) {
  Json messages = Json::array();
  if (with_system) messages.push_back({{"role", "system"}, {"content", kSystemPlaceholder}});
  for (int turn = first; turn < turns; ++turn)
    messages.push_back({{"role", turn % 2 == 0 ? "user" : "assistant"}, {"content", made_up_turn(turn)}});
  std::string rest = codec.render(messages, Json(), true);
  std::vector<std::string> texts;
  for (int turn = first; turn < turns; ++turn) {
    const std::string content = made_up_turn(turn);
    const size_t at = rest.find(content);
    if (at == std::string::npos || at != rest.rfind(content)) return {};
    texts.push_back(rest.substr(0, at));
    rest.erase(0, at + content.size());
  }
  texts.push_back(rest);
  return texts;
}

std::vector<std::string> texts_expected(const ChatLayout& layout, int turns) {
  std::vector<std::string> texts = {turns == 1 ? layout.before_only_question : layout.before_first_question};
  for (int turn = 2; turn < turns; turn += 2) {
    texts.push_back(layout.before_answer);
    texts.push_back(turn + 1 == turns ? layout.before_last_question : layout.before_later_question);
  }
  texts.push_back(layout.ending);
  return texts;
}

// Nothing unless the rest of the conversation is laid out as usual, and the system message is kept.
std::optional<std::string> text_before_greeting(const TextCodec& codec, bool with_system,
                                                const ChatLayout& layout) try {
  std::vector<std::string> texts = texts_around_turns(codec, with_system, 5, 1);
  const std::vector<std::string> usual = texts_expected(layout, 5);
  if (texts.empty() || !std::equal(texts.begin() + 1, texts.end(), usual.begin() + 2)) return std::nullopt;
  const auto has_system = [](const std::string& text) {
    return text.find(kSystemPlaceholder) != std::string::npos;
  };
  if (has_system(texts.front()) != has_system(layout.before_first_question)) return std::nullopt;
  return texts.front();
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

std::optional<ChatLayout> find_chat_layout(const TextCodec& codec, bool with_system) {
  const std::vector<std::string> one = texts_around_turns(codec, with_system, 1);
  const std::vector<std::string> five = texts_around_turns(codec, with_system, 5);
  if (one.empty() || five.empty()) return std::nullopt;
  ChatLayout layout{one[0], five[0], five[1], five[2], five[4], five[5]};
  for (const int turns : {1, 3, 5, 7}) {
    if (texts_around_turns(codec, with_system, turns) != texts_expected(layout, turns)) return std::nullopt;
  }
  layout.before_greeting = text_before_greeting(codec, with_system, layout)
                               .value_or(layout.before_first_question + layout.before_answer);
  return layout;
}

}  // namespace shoal
