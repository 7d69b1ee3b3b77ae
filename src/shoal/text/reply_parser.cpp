// Nothing is decided while more text could change the decision, so how the text is cut cannot matter.
#include "shoal/text/reply_parser.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "shoal/base/hash.h"
#include "shoal/base/strings.h"
#include "shoal/text/call_reader.h"
#include "shoal/text/call_scanner.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n";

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

// Nothing unless the message is for a tool.
std::optional<std::string> addressee_in(std::string_view header, const ReplyFormat& format) {
  if (format.calls == nullptr || !format.calls->has_header()) return std::nullopt;
  const ThoughtFormat& channels = *format.thought;
  for (const std::string_view other : {channels.open, channels.answer, channels.aside}) {
    if (header == without_blanks(other)) return std::nullopt;
  }
  const std::string_view prefix = without_blanks(format.calls->headers[0].before);
  const size_t begin = header.find(prefix);
  if (begin == std::string::npos) return std::nullopt;
  std::string_view name = CallScanner(header.substr(begin + prefix.size())).name("");
  // After the channel, the name may be followed by the type of the body.
  if (begin > 0 && name.ends_with(" json")) name = name.substr(0, name.rfind(' '));
  return std::string(name);
}

}  // namespace

class ReplyParser::State {
 public:
  explicit State(const ReplyOptions& options)
      : options_(options), calls_(options.format.calls), thought_(*options.format.thought) {
    if (options.reasoning != Reasoning::kNever) phase_ = Phase::kStart;
    if (thought_.has_channels())
      phase_ = options.reasoning == Reasoning::kOpen ? Phase::kReasoning : Phase::kHeader;
  }

  bool is_reasoning() const {
    return phase_ == Phase::kReasoning || (phase_ == Phase::kStart && options_.reasoning == Reasoning::kOpen);
  }

  Reply push(std::string_view text, bool is_last) {
    held_ += text;
    rest_ = held_;
    is_last_ = is_last;
    while (!rest_.empty() && step()) {
    }
    held_.erase(0, held_.size() - rest_.size());
    if (is_last && phase_ != Phase::kReasoning && !drops_gap_) ready_.content += std::exchange(gap_, {});
    return std::exchange(ready_, {});
  }

 private:
  enum class Phase : uint8_t { kStart, kHeader, kReasoning, kContent, kCall };

  // These read on from `rest_`, and give false to wait for more.
  bool step() {
    switch (phase_) {
      case Phase::kStart:
        return read_start();
      case Phase::kHeader:
        return read_header();
      case Phase::kReasoning:
        return read_until_close();
      case Phase::kContent:
        return read_content();
      case Phase::kCall:
        break;
    }
    return read_calls();
  }

  bool read_start() {
    CallScanner scan(rest_);
    const bool is_opened = scan.take(thought_.open);
    if (scan.saw_end() && !is_last_) return false;
    if (is_opened) rest_.remove_prefix(scan.position());
    drops_gap_ = is_opened || options_.reasoning == Reasoning::kOpen;
    phase_ = drops_gap_ ? Phase::kReasoning : Phase::kContent;
    return true;
  }

  bool read_header() {
    constexpr size_t kLongestHeader = 512;
    CallScanner scan(rest_.substr(0, kLongestHeader));
    const bool is_continued = scan.take(thought_.next_message);
    scan.skip_blanks();
    const size_t start = scan.position();
    const bool is_header = scan.take("<|") || scan.take("to=");
    scan.go_to(start);
    const bool is_whole = is_header && scan.until(kHeaderEnd);
    const bool is_cut = !is_whole && scan.saw_end() && rest_.size() <= kLongestHeader;
    if (is_cut && !is_last_) return false;
    phase_ = Phase::kContent;
    if (!is_whole) {
      // A model that knows no channels still answers.
      if (is_cut && (is_continued || (is_header && rest_.front() != 't'))) rest_ = {};
      return true;
    }
    const std::string_view header = rest_.substr(start, scan.position() - start);
    rest_.remove_prefix(scan.position());
    drops_gap_ = true;
    const std::string_view thinking = without_blanks(thought_.open.substr(0, thought_.open.find(kHeaderEnd)));
    if (std::optional<std::string> name = addressee_in(header, options_.format)) {
      addressee_ = std::move(*name);
      phase_ = Phase::kCall;
    } else if (header.starts_with(thinking)) {
      phase_ = Phase::kReasoning;
    }
    return true;
  }

  bool read_until_close() {
    if (!write_until(thought_.close)) return false;
    rest_.remove_prefix(thought_.close.size());
    drop_gaps("\n");
    phase_ = thought_.has_channels() ? Phase::kHeader : Phase::kContent;
    return true;
  }

  bool read_content() {
    if (calls_ == nullptr || calls_->has_header())
      return thought_.has_channels() ? read_until_close() : write_until("");
    if (calls_->may_be_bare && !has_content_) {
      write_first(rest_.find_first_not_of(kWhiteSpace));
      if (call_count_ > 0 && rest_.starts_with(';')) {
        rest_.remove_prefix(1);
        return true;
      }
      if (rest_.starts_with('{')) phase_ = Phase::kCall;
    }
    if (phase_ != Phase::kCall && !write_until(calls_->opener)) return false;
    phase_ = Phase::kCall;
    return true;
  }

  bool read_calls() {
    if (rest_.size() < retry_size_ && !is_last_) return false;
    const bool streams = options_.streams_calls;
    const CallBlock block = read_call_block(rest_, *calls_, options_.tools.get(), addressee_, streams);
    // A block is read from its start each time, so a long one is tried ever less often.
    retry_size_ = block.is_final ? 0 : rest_.size() + (rest_.size() / (streams ? 128 : 16));
    if (!block.is_final && !is_last_) {
      send(block.begun);
      return false;
    }
    phase_ = Phase::kContent;
    send(block.calls);
    const bool is_cut_off = !block.is_final && sent_.size() > block.calls.size();
    if (is_cut_off) send(block.begun);
    call_count_ += std::exchange(sent_, {}).size();
    if (block.calls.empty() && !is_cut_off) {
      write_first(block.size);
      return true;
    }
    rest_.remove_prefix(is_cut_off ? rest_.size() : block.size);
    drop_gaps(gap_.empty() ? joint_ : gap_.substr(0, 1));
    return true;
  }

  // Passes on what is new of the block's calls.
  void send(const std::vector<ToolCall>& calls) {
    sent_.resize(std::max(sent_.size(), calls.size()));
    for (size_t i = 0; i < calls.size(); ++i) {
      const std::string& arguments = calls[i].arguments;
      if (arguments.size() <= sent_[i]) continue;
      ready_.calls.push_back({make_call_id(options_.id_seed, call_count_ + i), calls[i].name,
                              arguments.substr(std::exchange(sent_[i], arguments.size()))});
    }
  }

  // At a marker. `joint` keeps the words on both sides of it apart.
  void drop_gaps(std::string joint) {
    joint_ = std::move(joint);
    gap_.clear();
    drops_gap_ = true;
  }

  // Writes what comes before `marker`, or else all that cannot be its start. "" never comes.
  bool write_until(std::string_view marker) {
    const size_t found = marker.empty() ? std::string::npos : rest_.find(marker);
    const size_t undecided = is_last_ ? 0 : partial_marker_size(rest_, marker);
    write_first(found != std::string::npos ? found : rest_.size() - undecided);
    return found != std::string::npos;
  }

  void write_first(size_t size) {
    size = std::min(size, rest_.size());
    for (const char byte : rest_.substr(0, size)) write(byte);
    rest_.remove_prefix(size);
  }

  void write(char byte) {
    const bool is_reasoning = phase_ == Phase::kReasoning;
    if (is_blank_byte(byte) && (is_reasoning || drops_gap_ || calls_ != nullptr)) {
      gap_ += byte;
      return;
    }
    bool& has_text = is_reasoning ? has_reasoning_ : has_content_;
    std::string& text = is_reasoning ? ready_.reasoning : ready_.content;
    if (!drops_gap_ || has_text) text += drops_gap_ ? joint_ : gap_;
    text += byte;
    gap_.clear();
    joint_.clear();
    drops_gap_ = false;
    has_text = true;
  }

  ReplyOptions options_;
  const CallFormat* calls_;
  const ThoughtFormat& thought_;
  Phase phase_ = Phase::kContent;
  std::string held_;       // what has come and is not yet read
  std::string_view rest_;  // of that, during push()
  bool is_last_ = false;

  Reply ready_;
  std::string gap_;         // white space, which is dropped if a marker follows it
  bool drops_gap_ = false;  // a marker came before the gap
  std::string joint_;       // written in place of a dropped gap
  bool has_reasoning_ = false;
  bool has_content_ = false;

  std::string addressee_;
  std::vector<size_t> sent_;  // of the arguments of each call of this block
  size_t retry_size_ = 0;
  uint64_t call_count_ = 0;
};

Reply& Reply::operator+=(const Reply& piece) {
  reasoning += piece.reasoning;
  content += piece.content;
  for (const ToolCall& call : piece.calls) {
    if (calls.empty() || calls.back().id != call.id) {
      calls.push_back(call);
    } else {
      calls.back().arguments += call.arguments;
    }
  }
  return *this;
}

std::vector<int32_t> special_markers(const Tokenizer& tokenizer, const ReplyOptions& options) {
  std::vector<std::string_view> markers;
  const auto& [calls, thought, expects_thought] = options.format;
  if (options.reasoning != Reasoning::kNever) markers = markers_in(*thought);
  if (calls != nullptr) std::ranges::copy(markers_in(*calls), std::back_inserter(markers));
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

Reply ReplyParser::push(std::string_view text) { return state_->push(text, false); }
Reply ReplyParser::finish() { return state_->push("", true); }
bool ReplyParser::is_reasoning() const { return state_->is_reasoning(); }

Reply parse_reply(std::string_view text, const ReplyOptions& options) {
  ReplyParser parser(options);
  Reply reply = parser.push(text);
  reply += parser.finish();
  return reply;
}

}  // namespace shoal
