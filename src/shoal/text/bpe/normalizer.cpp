#include "shoal/text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/text/bpe/pattern.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

// NFC, NFD, NFKC or NFKD, a cluster at a time: offsets stay exact, and long runs of marks are sorted in
// n log n time, where utf8proc_map takes quadratic time.
class UnicodeForm {
 public:
  UnicodeForm(bool compose, bool compatible)
      : compose_(compose),
        options_(static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0))) {}

  void operator()(std::string_view text, EditedPiece& edits) const {
    std::vector<int32_t> codes;
    std::string normal;
    for (size_t begin = 0; begin < text.size();) {
      const std::string_view rest = text.substr(begin);
      if (is_ascii(rest[0]) && (rest.size() == 1 || is_ascii(rest[1]))) {
        ++begin;
        continue;
      }
      const size_t size = decompose_cluster(rest, codes);
      if (size > 0) {
        recompose(codes, normal);
        if (normal != rest.substr(0, size)) edits.replace(begin, begin + size, normal);
      }
      begin += std::max<size_t>(size, 1);
    }
  }

 private:
  static bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
  static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

  // Marks, and Hangul's vowels and final consonants.
  static bool may_join_previous(int32_t code) {
    const auto category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
           (code >= 0x1161 && code <= 0x11c2 && (code <= 0x1175 || code >= 0x11a8));
  }

  // Decomposes the first character and those that may join it. Returns their size: 0 at a broken byte.
  size_t decompose_cluster(std::string_view text, std::vector<int32_t>& codes) const {
    codes.clear();
    size_t size = 0;
    while (size < text.size()) {
      const Character character = first_character(text.substr(size));
      if (!character.valid()) break;
      std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition
      const auto count =
          utf8proc_decompose_char(character.code, parts.data(), parts.size(), options_, nullptr);
      if (size > 0 && !may_join_previous(parts[0])) break;
      codes.insert(codes.end(), parts.begin(), parts.begin() + std::min(count, std::ssize(parts)));
      size += character.size;
    }
    return size;
  }

  void recompose(std::vector<int32_t>& codes, std::string& out) const {
    for (auto run = codes.begin(); run != codes.end();) {
      const auto end =
          std::find_if(run, codes.end(), [](int32_t code) { return combining_class(code) == 0; });
      if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
      run = end == codes.end() ? end : end + 1;
    }
    if (compose_) {
      constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kCompose));
    }
    out.clear();
    for (const int32_t code : codes) append_character(out, code);
  }

  bool compose_;
  utf8proc_option_t options_;
};

void lowercase_step(std::string_view text, EditedPiece& edits) {
  for (size_t begin = 0; begin < text.size();) {
    const auto [code, size] = first_character(text.substr(begin));
    if (code >= 0 && utf8proc_tolower(code) != code) {
      std::string lower;
      append_character(lower, utf8proc_tolower(code));
      if (code == 0x130) append_character(lower, 0x307);  // İ keeps its dot
      edits.replace(begin, begin + size, lower);
    }
    begin += size;
  }
}

Normalizer::Step strip_step(bool left, bool right) {
  return [=](std::string_view text, EditedPiece& edits) {
    const size_t begin = left ? leading_space(text) : 0;
    const size_t end = text.size() - (right ? trailing_space(text.substr(begin)) : 0);
    if (begin > 0) edits.replace(0, begin, "");
    if (end < text.size()) edits.replace(end, text.size(), "");
  };
}

bool is_unicode_form(std::string_view type) {
  return type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD";
}

Normalizer::Step normalizer_step(const Setting& setting) {
  const std::string type = setting["type"].text();
  if (is_unicode_form(type)) return UnicodeForm(type.ends_with('C'), type.starts_with("NFK"));
  if (type == "Lowercase") return lowercase_step;
  if (type == "Strip")
    return strip_step(setting["strip_left"].flag_or(true), setting["strip_right"].flag_or(true));
  if (type == "Prepend") {
    return [prefix = setting["prepend"].text()](std::string_view text, EditedPiece& edits) {
      if (!text.empty()) edits.replace(0, 0, prefix);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::from(setting["pattern"]), content = setting["content"].text()](
               std::string_view text, EditedPiece& edits) {
      pattern.for_each_match(text, [&](size_t begin, size_t end) { edits.replace(begin, end, content); });
    };
  }
  setting["type"].reject_as_unsupported();
}

}  // namespace

Normalizer::Normalizer(const Setting& setting) {
  for (const Setting& step : setting.steps("normalizers")) {
    steps_.push_back(normalizer_step(step));
    is_local_ = is_local_ && is_unicode_form(step["type"].text());
  }
}

Piece Normalizer::apply(Piece piece, std::vector<EditedPiece>& storage) const {
  constexpr size_t kMaxGrowth = 64;  // chained replacements could otherwise grow a text exponentially
  const size_t limit = kMaxGrowth * (piece.bytes.size() + 16);
  storage.resize(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    storage[i].start(piece);
    steps_[i](piece.bytes, storage[i]);
    piece = storage[i].finish();
    if (piece.bytes.size() > limit) {
      fail_input("the tokenizer's normalizer makes the text over {} times longer", kMaxGrowth);
    }
  }
  return piece;
}

}  // namespace shoal::bpe
