// The parser takes one byte at a time and never looks ahead, so how the text is cut cannot matter.
#include "shoal/text/reply_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

bool is_json_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

std::string make_call_id(uint64_t seed, uint64_t index) {
  constexpr std::string_view kAlphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string id(kCallIdSize, ' ');
  uint64_t bits = random_bits(seed, index);
  for (char& letter : id) {
    letter = kAlphabet[bits % kAlphabet.size()];
    bits /= kAlphabet.size();
  }
  return id;
}

std::optional<ToolCall> call_from(const Json& object, ToolStyle style) {
  const auto name = object.find("name");
  if (name == object.end() || !name->is_string()) return std::nullopt;
  auto given = object.find("arguments");
  if (given == object.end()) given = object.find("parameters");
  if (given == object.end()) {
    // With no marker around it, {"name": "Ada"} is more likely an answer.
    if (style == ToolStyle::kLlama3 || object.size() > 1) return std::nullopt;
    return ToolCall{.name = name->get<std::string>(), .arguments = "{}"};
  }
  const Json arguments = given->is_string() ? parse_json(given->get<std::string>(), "arguments") : *given;
  if (!arguments.is_object()) return std::nullopt;
  return ToolCall{.name = name->get<std::string>(), .arguments = dump_json(arguments)};
}

// From one call or an array of them. None unless all are well formed.
std::vector<ToolCall> calls_from(std::string_view text, ToolStyle style) {
  std::vector<ToolCall> calls;
  try {
    Json value = parse_json(text, "call");
    if (!value.is_array()) value = Json::array({std::move(value)});
    for (const Json& object : value) {
      std::optional<ToolCall> call = call_from(object, style);
      if (!call) return {};
      calls.push_back(std::move(*call));
    }
  } catch (const InputError&) {
    return {};
  }
  return calls;
}

}  // namespace

// Finds where an object or array ends, without checking much of what is inside.
class BracketScanner {
 public:
  enum class Step : uint8_t { kGoesOn, kEnded, kBroken };

  Step take(char byte) {
    if (in_string_) {
      const bool is_escaped = std::exchange(after_backslash_, byte == '\\' && !after_backslash_);
      in_string_ = is_escaped || byte != '"';
      return byte == '\n' ? Step::kBroken : Step::kGoesOn;
    }
    if (byte == '{' || byte == '[') ++depth_;
    // A marker outside any string shows that the brackets will never close.
    if (byte == '<' || (depth_ == 0 && !is_json_space(byte))) return Step::kBroken;
    in_string_ = byte == '"';
    return (byte == '}' || byte == ']') && --depth_ == 0 ? Step::kEnded : Step::kGoesOn;
  }

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool after_backslash_ = false;
};

class ReplyParser::State {
 public:
  explicit State(const ReplyOptions& options)
      : options_(options), phase_(options.reasoning == Reasoning::kNever ? Phase::kContent : Phase::kStart) {}

  Reply push(std::string_view text) {
    for (const char byte : text) take(byte);
    return std::exchange(ready_, {});
  }

  Reply finish() {
    if (phase_ == Phase::kStart) leave_start();
    if (phase_ == Phase::kCallEnd) deliver_calls();  // only the closing marker is missing
    release_held();
    if (phase_ != Phase::kReasoning && !drops_gap_) ready_.content += gap_;
    gap_.clear();
    return std::exchange(ready_, {});
  }

 private:
  enum class Phase : uint8_t { kStart, kReasoning, kContent, kCall, kCallEnd };

  void take(char byte) {
    switch (phase_) {
      case Phase::kStart:
        take_at_start(byte);
        break;
      case Phase::kReasoning:
        if (completes(kThinkClose, byte)) end_block();
        break;
      case Phase::kContent:
        take_content(byte);
        break;
      case Phase::kCall:
        take_in_call(byte);
        break;
      case Phase::kCallEnd:
        take_after_call(byte);
        break;
    }
  }

  void take_at_start(char byte) {
    (held_.empty() && is_json_space(byte) ? gap_ : held_) += byte;
    if (!kThinkOpen.starts_with(held_)) leave_start();
    if (held_ != kThinkOpen) return;
    end_block();
    phase_ = Phase::kReasoning;
  }

  void leave_start() {
    drops_gap_ = options_.reasoning == Reasoning::kOpen;
    phase_ = drops_gap_ ? Phase::kReasoning : Phase::kContent;
    for (const char byte : std::exchange(held_, {})) take(byte);
  }

  void take_content(char byte) {
    const bool may_be_bare = options_.style == ToolStyle::kLlama3 && held_.empty() && !has_content_;
    if (may_be_bare && byte == ';' && call_count_ > 0) return;
    if (may_be_bare && byte == '{') {
      start_call();
      take_in_call(byte);
    } else if (options_.style == ToolStyle::kNone) {
      write(byte);
    } else if (completes(call_opener(options_.style), byte)) {
      start_call();
    }
  }

  void start_call() {
    phase_ = Phase::kCall;
    scanner_ = {};
    json_begin_ = held_.size();
  }

  void take_in_call(char byte) {
    const BracketScanner::Step step = scanner_.take(byte);
    if (step == BracketScanner::Step::kBroken) {
      give_up_call();
      take(byte);
      return;
    }
    held_ += byte;
    if (step == BracketScanner::Step::kGoesOn) return;
    calls_ = calls_from(std::string_view(held_).substr(json_begin_), options_.style);
    if (calls_.empty()) {
      give_up_call();
    } else if (options_.style == ToolStyle::kHermes) {
      phase_ = Phase::kCallEnd;
      closer_size_ = 0;
    } else {
      deliver_calls();
    }
  }

  void take_after_call(char byte) {
    if (byte == kHermesClose[closer_size_]) {
      held_ += byte;
      if (++closer_size_ == kHermesClose.size()) deliver_calls();
    } else if (closer_size_ == 0 && is_json_space(byte)) {
      held_ += byte;
    } else {
      // What looked like the closing marker may open the next call.
      const std::string again = held_.substr(held_.size() - closer_size_) + byte;
      held_.resize(held_.size() - closer_size_);
      give_up_call();
      for (const char next : again) take(next);
    }
  }

  void give_up_call() {
    phase_ = Phase::kContent;
    release_held();
  }

  void deliver_calls() {
    for (ToolCall& call : calls_) {
      call.id = make_call_id(options_.id_seed, call_count_++);
      ready_.calls.push_back(std::move(call));
    }
    // Words on both sides of a call stay apart.
    std::string between = has_content_ ? gap_.substr(0, 1) : "";
    end_block();
    separator_ = between.empty() ? separator_ : std::move(between);
  }

  void end_block() {
    phase_ = Phase::kContent;
    held_.clear();
    gap_.clear();
    drops_gap_ = true;
  }

  // Writes whatever can no longer be the start of `marker`.
  bool completes(std::string_view marker, char byte) {
    held_ += byte;
    for (; !marker.starts_with(held_); held_.erase(0, 1)) write(held_.front());
    return held_.size() == marker.size();
  }

  void release_held() {
    for (const char byte : std::exchange(held_, {})) write(byte);
  }

  void write(char byte) {
    const bool is_reasoning = phase_ == Phase::kReasoning;
    const bool call_may_follow = options_.style != ToolStyle::kNone;
    if (is_json_space(byte) && (is_reasoning || drops_gap_ || call_may_follow)) {
      gap_ += byte;
      return;
    }
    std::string& text = is_reasoning ? ready_.reasoning : ready_.content;
    text.append(drops_gap_ ? separator_ : gap_).push_back(byte);
    gap_.clear();
    separator_.clear();
    drops_gap_ = false;
    has_content_ = has_content_ || !is_reasoning;
  }

  ReplyOptions options_;
  Phase phase_;
  Reply ready_;
  std::string gap_;         // white space, which is dropped if a marker follows it
  std::string held_;        // after the gap: the start of a marker, or of a call
  bool drops_gap_ = false;  // a marker came before the gap
  std::string separator_;   // written in place of a dropped gap
  bool has_content_ = false;

  BracketScanner scanner_;
  size_t json_begin_ = 0;   // in held_
  size_t closer_size_ = 0;  // how much of the closing marker has come
  std::vector<ToolCall> calls_;
  uint64_t call_count_ = 0;
};

Reply& Reply::operator+=(const Reply& piece) {
  reasoning += piece.reasoning;
  content += piece.content;
  calls.insert(calls.end(), piece.calls.begin(), piece.calls.end());
  return *this;
}

std::vector<int32_t> special_markers(const Tokenizer& tokenizer, const ReplyOptions& options) {
  std::vector<std::string_view> markers;
  if (options.reasoning != Reasoning::kNever) markers = {kThinkOpen, kThinkClose};
  if (options.style != ToolStyle::kNone) markers.push_back(call_opener(options.style));
  if (options.style == ToolStyle::kHermes) markers.push_back(kHermesClose);
  std::vector<int32_t> tokens;
  for (const std::string_view marker : markers) {
    const std::optional<TokenId> token = tokenizer.token_id(marker);
    if (token && tokenizer.is_special(*token)) tokens.push_back(*token);
  }
  return tokens;
}

ReplyParser::ReplyParser(const ReplyOptions& options) : state_(std::make_unique<State>(options)) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

Reply ReplyParser::push(std::string_view text) { return state_->push(text); }
Reply ReplyParser::finish() { return state_->finish(); }

Reply parse_reply(std::string_view text, const ReplyOptions& options) {
  ReplyParser parser(options);
  Reply reply = parser.push(text);
  reply += parser.finish();
  return reply;
}

}  // namespace shoal
