#include "shoal/score/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::score {

Regex::Regex(std::string pattern, bool ignore_case) : pattern_(std::move(pattern)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern_.data()), pattern_.size(),
                    PCRE2_UTF | PCRE2_UCP | (ignore_case ? PCRE2_CASELESS : 0), &error, &offset, nullptr),
      pcre2_code_free);
  if (code_ == nullptr) refuse(error);
}

bool Regex::matches_start(std::string_view text) const { return !search(text, 0, true).empty(); }

std::vector<std::string_view> Regex::find_all(std::string_view text) const {
  std::vector<std::string_view> found;
  for (size_t from = 0; from < text.size();) {
    const std::vector<size_t> bounds = search(text, from, false);
    if (bounds.empty() || bounds[0] == text.size()) break;
    size_t group = bounds.size() > 2 ? 2 : 0;
    while (bounds[group] == PCRE2_UNSET) group += 2;  // the last that is listed always took part
    found.push_back(text.substr(bounds[group], bounds[group + 1] - bounds[group]));
    from = bounds[1] > bounds[0] ? bounds[1] : bounds[0] + bpe::first_character(text.substr(bounds[0])).size;
  }
  return found;
}

std::vector<size_t> Regex::search(std::string_view text, size_t from, bool anchored) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create_from_pattern(code, nullptr), pcre2_match_data_free);
  const int groups = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                 anchored ? PCRE2_ANCHORED : 0, data.get(), nullptr);
  if (groups == PCRE2_ERROR_NOMATCH) return {};
  if (groups < 0) refuse(groups);
  const size_t* bounds = pcre2_get_ovector_pointer(data.get());
  return {bounds, bounds + 2 * groups};
}

void Regex::refuse(int error) const {
  std::array<char, 256> cause{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(cause.data()), cause.size());
  fail_input("the regular expression '{:.200}': {}", pattern_, cause.data());
}

}  // namespace shoal::score
