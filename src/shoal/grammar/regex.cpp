#include "shoal/grammar/regex.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::grammar {
namespace {

using Kind = Regex::Kind;

CharacterClass exactly(const CharacterSet& set) { return {set, set}; }
CharacterClass between(int32_t first, int32_t last) { return exactly({{first, last}}); }
CharacterClass negated(const CharacterClass& characters) { return {~characters.possible, ~characters.sure}; }
CharacterClass or_any_wide(const CharacterSet& sure) {
  return {sure, sure | CharacterSet{{0x80, kLastCode}}};
}

CharacterClass digit_class() {
  const CharacterSet ascii = {{'0', '9'}};
  return {ascii,
          ascii | CharacterSet{{0x660, 0x1C59}, {0xA620, 0xABF9}, {0xFF10, 0xFF19}, {0x104A0, 0x1FBF9}}};
}

CharacterClass word_class() { return or_any_wide({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}); }

CharacterClass space_class() {
  const CharacterSet ascii = CharacterSet::of(" \t\n\v\f\r");
  return {ascii, ascii | CharacterSet{{0x1C, 0x1F},
                                      {0x85, 0x85},
                                      {0xA0, 0xA0},
                                      {0x1680, 0x1680},
                                      {0x2000, 0x200A},
                                      {0x2028, 0x2029},
                                      {0x202F, 0x202F},
                                      {0x205F, 0x205F},
                                      {0x3000, 0x3000},
                                      {0xFEFF, 0xFEFF}}};
}

// The common members of a few Unicode properties.
std::optional<CharacterClass> property_class(std::string_view name) {
  const CharacterSet upper = {{'A', 'Z'},     {0xC0, 0xD6},   {0xD8, 0xDE},
                              {0x391, 0x3A1}, {0x3A3, 0x3A9}, {0x400, 0x42F}};
  const CharacterSet lower = {{'a', 'z'}, {0xDF, 0xF6}, {0xF8, 0xFF}, {0x3AC, 0x3CE}, {0x430, 0x45F}};
  const CharacterSet other = {{0x100, 0x2AF},   {0x5D0, 0x5EA},   {0x620, 0x64A},
                              {0x904, 0x939},   {0x1E00, 0x1EFF}, {0x3041, 0x3096},
                              {0x30A1, 0x30FA}, {0x4E00, 0x9FA5}, {0xAC00, 0xD7A3}};
  if (name == "L" || name == "Letter") return or_any_wide(upper | lower | other);
  if (name == "Lu") return or_any_wide(upper);
  if (name == "Ll") return or_any_wide(lower);
  if (name == "M") return or_any_wide({{0x300, 0x36F}});
  if (name == "N" || name == "Nd") return or_any_wide({{'0', '9'}});
  if (name == "Emoji_Component") return or_any_wide(CharacterSet::of("#*0123456789"));
  if (name != "Extended_Pictographic") return std::nullopt;
  return or_any_wide({{0x1F330, 0x1F393}, {0x1F400, 0x1F4FD}, {0x1F600, 0x1F64F}, {0x1F680, 0x1F6C5}});
}

CharacterSet in_both_cases(const CharacterSet& set) {
  std::string letters;
  for (char lower = 'a', upper = 'A'; lower <= 'z'; ++lower, ++upper) {
    if (set.contains(lower) || set.contains(upper)) letters += {lower, upper};
  }
  return set | CharacterSet::of(letters);
}

Regex one(CharacterClass characters) {
  return {.kind = Kind::kCharacter, .characters = std::move(characters)};
}
Regex behind(CharacterClass characters) {
  return {.kind = Kind::kBehind, .characters = std::move(characters)};
}

Regex not_behind(const CharacterClass& characters) {
  const CharacterSet start = {{kTextStart, kTextStart}};
  return behind({~characters.possible | start, ~characters.sure | start});
}

Regex word_boundary() {
  const auto side = [](Regex before, bool is_word_ahead) {
    return Regex{Kind::kSequence,
                 {std::move(before), {is_word_ahead ? Kind::kAhead : Kind::kNotAhead, {one(word_class())}}}};
  };
  return {Kind::kChoice, {side(behind(word_class()), false), side(not_behind(word_class()), true)}};
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view source) : source_(source), rest_(source) {}

  Regex run() {
    constexpr size_t kLongest = 4096;
    if (source_.size() > kLongest) refuse("is longer than 4,096 bytes");
    ignores_case_ = take("(?i)");
    Regex regex = choice(0);
    if (!rest_.empty()) refuse("has a ) that closes nothing");
    return regex;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail_input("`pattern` {:.80} {}", quote_json(std::string(source_)), problem);
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_until(char end) {
    const size_t size = rest_.find(end);
    if (size == std::string_view::npos) refuse(fmt::format("lacks a {}", end));
    return std::exchange(rest_, rest_.substr(size + 1)).substr(0, size);
  }

  int32_t take_character() {
    if (rest_.empty()) refuse("ends too soon");
    const bpe::Character character = bpe::first_character(rest_);
    if (!character.valid()) refuse("is not UTF-8");
    rest_.remove_prefix(character.size);
    return character.code;
  }

  std::optional<uint32_t> take_count() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    uint32_t count = UINT32_MAX - 1;
    std::from_chars(digits.data(), digits.data() + digits.size(), count);
    rest_.remove_prefix(digits.size());
    return digits.empty() ? std::nullopt : std::optional(count);
  }

  Regex choice(int depth) {
    constexpr int kDeepest = 40;
    if (depth > kDeepest) refuse("has groups more than 40 deep");
    Regex all{Kind::kChoice};
    do {
      Regex& sequence = all.parts.emplace_back(Regex{Kind::kSequence});
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')')
        sequence.parts.push_back(repeated(atom(depth)));
    } while (take("|"));
    return all;
  }

  // Nothing is taken unless it is a quantifier.
  std::optional<std::pair<uint32_t, uint32_t>> take_quantifier() {
    if (take("*")) return {{0, UINT32_MAX}};
    if (take("+")) return {{1, UINT32_MAX}};
    if (take("?")) return {{0, 1}};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> fewest = take_count();
    const std::optional<uint32_t> most = take(",") ? take_count().value_or(UINT32_MAX) : fewest;
    if (!most || !take("}")) {
      rest_ = before;
      return std::nullopt;
    }
    if (!fewest || *fewest > *most) refuse("has a count that is not {least,most}");
    return {{*fewest, *most}};
  }

  Regex repeated(Regex atom) {
    const auto counts = take_quantifier();
    if (!counts) return atom;
    take("?");  // a lazy one matches the same texts
    Regex repeat{.kind = Kind::kRepeat, .fewest = counts->first, .most = counts->second};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  Regex atom(int depth) {
    if (take_quantifier()) refuse("has a quantifier with nothing to repeat");
    if (take("(")) return group(depth);
    if (take("^") || take("\\A")) return behind(between(kTextStart, kTextStart));
    if (take("$") || take("\\Z") || take("\\z")) return {Kind::kEnd};
    if (take("\\b")) return word_boundary();
    if (take(".")) return one(negated({{{'\n', '\n'}}, {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}}));
    if (take("[")) return one(bracketed());
    if (take("\\<") || take("\\>")) refuse("has \\< or \\>, which validators read differently");
    return one(cased(member()));
  }

  Regex group(int depth) {
    if (take("?<=")) return behind(character_behind(depth));
    if (take("?<!")) return not_behind(character_behind(depth));
    Regex group{Kind::kSequence};
    if (take("?=")) {
      group.kind = Kind::kAhead;
    } else if (take("?!")) {
      group.kind = Kind::kNotAhead;
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take("?:") && rest_.starts_with('?')) {
      refuse("has flags or a kind of group that cannot be enforced");
    }
    group.parts.push_back(choice(depth + 1));
    if (!take(")")) refuse("lacks a )");
    return group;
  }

  CharacterClass character_behind(int depth) {
    Regex inside = rest_.find_first_of("()|") == 0 ? Regex{Kind::kSequence} : atom(depth);
    if (inside.kind != Kind::kCharacter || !take(")")) refuse("looks behind at other than one character");
    return std::move(inside.characters);
  }

  CharacterClass cased(const CharacterClass& characters) const {
    if (!ignores_case_) return characters;
    CharacterSet possible = characters.possible;
    // These fold to ASCII letters.
    if (std::ranges::any_of(std::array{0x130, 0x131, 0x17F, 0x212A},
                            [&](int32_t code) { return possible.contains(code); }))
      possible = possible | CharacterSet::of("iks");
    return {in_both_cases(characters.sure), or_any_wide(in_both_cases(possible)).possible};
  }

  CharacterClass bracketed() {
    const bool is_negated = take("^");
    if (rest_.starts_with(']')) refuse("has a class that starts with ]; write \\]");
    CharacterClass all;
    while (!take("]")) {
      for (const std::string_view sign : {"[:", "&&", "--", "~~"}) {
        if (rest_.starts_with(sign))
          refuse(fmt::format("has {} in a class, which validators read differently", sign));
      }
      const CharacterClass more = member_or_range();
      all = {all.sure | more.sure, all.possible | more.possible};
    }
    return is_negated ? negated(cased(all)) : cased(all);
  }

  CharacterClass member_or_range() {
    const auto single = [](const CharacterClass& characters) {
      const auto ranges = characters.possible.ranges();
      return ranges.size() == 1 && ranges[0].first == ranges[0].second ? ranges[0].first : -1;
    };
    CharacterClass first = member();
    if (single(first) < 0 || rest_.starts_with("-]") || rest_.starts_with("--") || !take("-")) return first;
    const int32_t last = single(member());
    if (last < single(first)) refuse("has a range that does not run from a character to a later one");
    return between(single(first), last);
  }

  // A character, or an escape for one or for a class.
  CharacterClass member() {
    int32_t code = take_character();
    if (code != '\\') return between(code, code);
    code = take_character();
    if (code >= 0x80 || std::isalnum(code) == 0) return between(code, code);
    if (const auto named = named_class(std::tolower(code)))
      return std::isupper(code) != 0 ? negated(*named) : *named;
    code = escaped_code(static_cast<char>(code));
    return between(code, code);
  }

  std::optional<CharacterClass> named_class(int letter) {
    if (letter == 'd') return digit_class();
    if (letter == 'w') return word_class();
    if (letter == 's') return space_class();
    if (letter != 'p' || !take("{")) return std::nullopt;
    const std::string_view name = take_until('}');
    std::optional<CharacterClass> found = property_class(name);
    if (!found) refuse(fmt::format("has the Unicode property {:.40}, which cannot be enforced", name));
    return found;
  }

  int32_t escaped_code(char letter) {
    const size_t control = std::string_view("btnvfr").find(letter);
    if (control != std::string_view::npos) return '\b' + static_cast<int32_t>(control);
    if (letter == '0' && rest_.find_first_of("0123456789") != 0) return 0;
    if (letter == 'k' || (letter > '0' && letter <= '9'))
      refuse("has a backreference, which cannot be enforced");
    if (letter != 'x' && letter != 'u') refuse(fmt::format("has \\{}, which cannot be enforced", letter));
    const int32_t code = take_hex(letter == 'x' ? 2 : 4);
    if (code < 0xD800 || code > 0xDFFF) return code;
    const int32_t low = code < 0xDC00 && take("\\u") ? take_hex(4) : 0;
    if (low < 0xDC00 || low > 0xDFFF) refuse("has half of a surrogate pair");
    return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  }

  int32_t take_hex(size_t size) {
    const bool is_braced = take("{");
    const std::string_view digits = is_braced ? take_until('}') : rest_.substr(0, size);
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    if (error != std::errc() || end != digits.data() + (is_braced ? digits.size() : size) || code > kLastCode)
      refuse("has a bad hexadecimal escape");
    if (!is_braced) rest_.remove_prefix(size);
    return static_cast<int32_t>(code);
  }

  std::string_view source_;
  std::string_view rest_;
  bool ignores_case_ = false;
};

}  // namespace

Regex parse_regex(std::string_view source) { return RegexParser(source).run(); }

}  // namespace shoal::grammar
