#include "shoal/text/chat/markers.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/text/bpe/pattern.h"

namespace shoal::chat {
namespace {

constexpr std::string_view kLastAnswer = "Farewell";

std::string plain_conversation(const TextCodec& codec) {
  const auto message = [](const char* role, std::string_view text) {
    return Json{{"role", role}, {"content", text}};
  };
  // Some templates refuse a system message, and some need a list of tools.
  for (const bool has_system : {true, false}) {
    Json messages = Json::array({message("user", "Hello"), message("assistant", "Welcome"),
                                 message("user", "Goodbye"), message("assistant", kLastAnswer)});
    if (has_system) messages.insert(messages.begin(), message("system", "Be kind"));
    for (const Json& tools : {Json(), Json::array()}) {
      try {
        return codec.render(messages, tools, false);
      } catch (const InputError&) {
        continue;  // a real fault shows when the data is read
      }
    }
  }
  return {};
}

// <think> and </think> are text for the model to write and for clients to read.
bool is_paired_tag(const std::string& tag, const std::string& text) {
  return tag.starts_with("</") || text.find("</" + tag.substr(1)) != std::string::npos;
}

}  // namespace

Markers markers_of(const TextCodec& codec) {
  const std::string text = codec.has_template() ? plain_conversation(codec) : "";
  const size_t answer = text.rfind(kLastAnswer);
  if (answer == std::string::npos) return {};
  const size_t after_answer = text.find_first_not_of(" \n", answer + kLastAnswer.size());
  Markers markers;
  bpe::Pattern::regex(R"(<[^<>\s]{2,40}>)").for_each_match(text, [&](size_t begin, size_t end) {
    const std::string tag = text.substr(begin, end - begin);
    if (is_paired_tag(tag, text)) return;
    if (std::ranges::count(markers.all, tag) == 0) markers.all.push_back(tag);
    if (begin == after_answer) markers.closing = tag;
  });
  for (const std::string& tag : codec.call_endings()) {
    if (std::ranges::count(markers.all, tag) == 0) markers.all.push_back(tag);
  }
  return markers;
}

}  // namespace shoal::chat
