// A turn is what the template's loop wrote for a message. Its answer is what follows the opener: the text
// that add_generation_prompt would have added at that place.
#include "shoal/text/chat/answers.h"

#include <algorithm>
#include <array>
#include <map>

#include "shoal/base/strings.h"
#include "shoal/jinja/printing.h"
#include "shoal/text/reply_format.h"

namespace shoal::chat {
namespace {

using jinja::kept_by_strip;
using jinja::Rendering;
using jinja::Span;
using jinja::Text;
using jinja::Value;

size_t common_prefix(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// Two different markers, such as <think> and <tool_call>, start alike. This drops such a start from the end.
size_t without_open_marker(std::string_view text) {
  const size_t bracket = text.find_last_of("<[>]\n");
  return bracket != std::string::npos && (text[bracket] == '<' || text[bracket] == '[') ? bracket
                                                                                        : text.size();
}

// Where `longer` stops repeating `shorter`.
size_t point_of_departure(std::string_view shorter, std::string_view longer) {
  const size_t shared = common_prefix(shorter, longer);
  return shared == shorter.size() ? shared : without_open_marker(shorter.substr(0, shared));
}

std::optional<Span> visited_turn(const Rendering& rendering, size_t index) {
  std::optional<Span> turn;
  for (const auto& [tag, output] : rendering.visits) {
    if (static_cast<size_t>(tag) != index) continue;
    const std::string_view written = rendering.text.view().substr(output.begin, output.end - output.begin);
    if (kept_by_strip(written).end > 0 && (!turn || written.size() > turn->end - turn->begin)) turn = output;
  }
  if (!turn) return turn;
  // An inner loop may have gone ahead and written the tool results.
  for (const auto& [tag, output] : rendering.visits) {
    if (static_cast<size_t>(tag) > index && output.begin > turn->begin)
      turn->end = std::min(turn->end, output.begin);
  }
  return turn;
}

size_t header_size(const Text& turn, std::string_view opener) {
  const size_t indent = kept_by_strip(turn.view()).begin;
  opener.remove_prefix(kept_by_strip(opener).begin);
  size_t shared = point_of_departure(opener, turn.view().substr(indent));
  if (shared == 0) return 0;
  const bool is_partial = shared < opener.size();
  shared += indent;
  return is_partial && !turn.foreign().empty() ? std::min(shared, turn.foreign().front().begin) : shared;
}

// White space after the template's end-of-turn marker is left out.
size_t answer_size(const Text& answer) {
  const size_t end = kept_by_strip(answer.view()).end;
  const bool ends_with_marker = end > 0 && (answer.foreign().empty() || answer.foreign().back().end < end);
  return ends_with_marker ? end : answer.size();
}

Text reasoning_of(const Value& message) {
  const Value given = field(message, "reasoning_content");
  const Text text = to_text(given.is_present() ? given : field(message, "content"));
  const size_t close = given.is_present() ? text.size() : text.view().find(kThinkClose);
  if (close == std::string::npos) return {};
  const size_t open = text.view().substr(0, close).find(kThinkOpen);
  const Text inside = text.slice(open == std::string::npos ? 0 : open + kThinkOpen.size(), close);
  const Span kept = kept_by_strip(inside.view(), "\n");
  return inside.slice(kept.begin, kept.end);
}

// Makes the last answer follow on from an opener that starts or ends a block of reasoning.
Text following_on(std::string_view opener, const Text& answer, const Value& message) {
  for (const ThoughtFormat* thought : thought_formats()) {
    const bool is_closed = opener.find(thought->close) != std::string::npos;
    if (thought->has_channels() || (!is_closed && opener.find(thought->open) == std::string::npos)) continue;
    const size_t close = answer.view().find(thought->close);
    if (is_closed == (close == std::string::npos)) break;
    if (is_closed) return answer.slice(answer.view().find_first_not_of('\n', close + thought->close.size()));
    Text whole = reasoning_of(message);
    whole.append(thought == &kThinkTags ? fmt::format("\n{}\n\n", kThinkClose) : std::string(thought->close));
    whole.append(answer);
    return whole;
  }
  return answer;
}

class AnswerFinder {
 public:
  AnswerFinder(const Conversation& conversation, Render render)
      : messages_(conversation.messages),
        answers_(conversation.answers),
        sources_(conversation.sources),
        render_(std::move(render)) {}

  TrainingText run() {
    const size_t last = answers_.back();
    const Rendering finished = render_(messages_.first(last + 1), false);
    TrainingText result;
    if (last == 0) {
      result = {.text = finished.text, .answers = {answer_in(finished, 0)}};
    } else {
      result = after_prompt(render_(messages_.first(last), true), finished);
    }
    if (last + 1 < messages_.size()) {
      // Later messages teach nothing, so they are left out if they would change how the answers are written.
      Rendering whole = render_(messages_, false);
      if (whole.text.view().starts_with(result.text.view())) result.text = std::move(whole.text);
    }
    for (const auto& [begin, end, number] : result.text.foreign()) {
      const Source& source = sources_[number];
      if (is_message_text(source) && !source.is_target &&
          std::ranges::binary_search(answers_, source.message))
        result.context.push_back({begin, end});
    }
    return result;
  }

 private:
  static bool is_message_text(const Source& source) {
    return source.kind == Source::Kind::content || source.kind == Source::Kind::reasoning;
  }

  TrainingText after_prompt(const Rendering& prompt, const Rendering& finished) {
    const size_t last = answers_.back();
    TrainingText result{.text = prompt.text, .prompt_size = prompt.text.size()};
    for (const size_t index : answers_.first(answers_.size() - 1))
      result.answers.push_back(answer_in(prompt, index));

    const std::string opener = opener_of(prompt, messages_.first(last));
    Span span = answer_after(opener, finished, last);
    if (finished.text.view().starts_with(prompt.text.view()))
      span.begin = std::min(result.prompt_size, span.end);
    result.text.append(following_on(opener, finished.text.slice(span.begin, span.end), messages_[last]));
    result.answers.push_back({.begin = result.prompt_size, .end = result.text.size()});
    result.text.append(finished.text.slice(span.end));
    return result;
  }

  std::string opener_of(const Rendering& prompt, std::span<const Value> before) const {
    const Rendering bare = render_(before, false);
    size_t begin = point_of_departure(bare.text.view(), prompt.text.view());
    if (!bare.visits.empty()) begin = std::min(begin, bare.visits.back().output.end);
    return std::string(prompt.text.view().substr(begin));
  }

  Span answer_in(const Rendering& rendering, size_t index) {
    const std::span<const Value> before =
        index > 0 ? messages_.first(index) : std::span<const Value>(&question_, 1);
    const auto [opener, is_new] =
        openers_.try_emplace(std::string(field(before.back(), "role").text().view()));
    if (is_new) opener->second = opener_of(render_(before, true), before);
    Span answer = answer_after(opener->second, rendering, index);
    // A lone </think> is how GLM's template says that thinking is off, which is for a prompt to say.
    const std::string_view text = rendering.text.view();
    if (text.substr(answer.begin).starts_with(kThinkClose) &&
        !without_blanks(text.substr(0, answer.begin)).ends_with(kThinkOpen))
      answer.begin = std::min(answer.begin + kThinkClose.size(), answer.end);
    return answer;
  }

  Span answer_after(std::string_view opener, const Rendering& rendering, size_t index) const {
    const std::optional<Span> visited = visited_turn(rendering, index);
    const Span turn = visited ? *visited : appended_turn(rendering, index);
    const size_t begin = turn.begin + header_size(rendering.text.slice(turn.begin, turn.end), opener);
    const Text answer = rendering.text.slice(begin, turn.end);
    return {.begin = begin, .end = begin + answer_size(answer.slice(0, size_without_results(answer, index)))};
  }

  // Gemma 4 writes a call's result inside the caller's turn. The answer is what it writes while there is
  // none.
  size_t size_without_results(const Text& answer, size_t index) const {
    const auto is_later = [&](const jinja::Foreign& text) {
      return is_message_text(sources_[text.source]) && sources_[text.source].message > index;
    };
    const auto is_call = [&](const jinja::Foreign& text) {
      return sources_[text.source].kind == Source::Kind::call;
    };
    const auto later = std::ranges::find_if(answer.foreign(), is_later);
    const auto call = std::ranges::find_if(answer.foreign(), is_call);
    const size_t size = later == answer.foreign().end() ? answer.size() : later->begin;
    if (call >= later) return size;
    if (later == answer.foreign().end()) return size;
    const Text alone = render_(std::array{question_, messages_[index]}, false).text;
    const auto same_call = std::ranges::find_if(alone.foreign(), is_call);
    if (same_call == alone.foreign().end()) return size;
    return std::min(size, call->begin + point_of_departure(alone.view().substr(same_call->begin),
                                                           answer.view().substr(call->begin)));
  }

  // For a template with no loop over the messages: what one more message adds to the text.
  Span appended_turn(const Rendering& rendering, size_t index) const {
    const Text with = render_(messages_.first(index + 1), false).text;
    if (!rendering.text.view().starts_with(with.view())) {
      fail_input(
          "cannot tell which text is an answer: the chat template rewrites earlier turns, and does not write "
          "them in a loop over the messages; give another with --chat-template");
    }
    const Text without = index > 0 ? render_(messages_.first(index), false).text : Text();
    return {.begin = point_of_departure(without.view(), with.view()), .end = with.size()};
  }

  std::span<const Value> messages_;
  std::span<const size_t> answers_;
  std::span<const Source> sources_;
  Render render_;
  Value question_ = probe_question();
  std::map<std::string, std::string> openers_;  // by the role of the message before
};

}  // namespace

TrainingText find_answers(const Conversation& conversation, const Render& render) {
  if (conversation.answers.empty()) return {.text = render(conversation.messages, false).text};
  return AnswerFinder(conversation, render).run();
}

}  // namespace shoal::chat
