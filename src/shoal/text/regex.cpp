#include "shoal/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

PCRE2_SPTR pcre_bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

Regex::Regex(std::string pattern, unsigned options) : pattern_(std::move(pattern)) {
  uint32_t flags = PCRE2_UTF | (options & kLiteral ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C);
  if (options & kIgnoreCase) flags |= PCRE2_CASELESS;
  if (options & kMultiline) flags |= PCRE2_MULTILINE;
  if (options & kAtStart) flags |= PCRE2_ANCHORED;
  if (options & kAtEnd) flags |= PCRE2_ENDANCHORED;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(pcre_bytes(pattern_), pattern_.size(), flags, &error, &offset, nullptr);
  if (code == nullptr) fail_input("bad regular expression '{:.200}': {}", pattern_, pcre_message(error));
  code_.reset(code, pcre2_code_free);
  size_t jit_size = 0;
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, &jit_size);
  is_jit_compiled_ = jit_size > 0;
}

Regex::Search Regex::checked_search(std::string_view text) const {
  if (bpe::valid_prefix(text) < text.size())
    fail_input("the regular expression '{:.200}' was given text that is not UTF-8", pattern_);
  return {*this, text.size()};
}

bool Regex::matches(std::string_view text) const { return !checked_search(text).find(text, 0).empty(); }

std::vector<std::string_view> Regex::find_all(std::string_view text) const {
  Search search = checked_search(text);
  std::vector<std::string_view> found;
  for (size_t from = 0; from < text.size();) {
    const std::span<const size_t> bounds = search.find(text, from);
    if (bounds.empty() || bounds[0] == text.size()) break;
    size_t group = bounds.size() > 2 ? 2 : 0;
    while (bounds[group] == PCRE2_UNSET) group += 2;  // the last that is listed always took part
    found.push_back(text.substr(bounds[group], bounds[group + 1] - bounds[group]));
    from = bounds[1] > bounds[0] ? bounds[1] : bounds[0] + bpe::first_character(text.substr(bounds[0])).size;
  }
  return found;
}

Regex::Search::Search(const Regex& regex, size_t text_size)
    : regex_(regex),
      data_(pcre2_match_data_create_from_pattern(static_cast<pcre2_code*>(regex.code_.get()), nullptr),
            pcre2_match_data_free),
      context_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
  if (!data_ || !context_) throw std::bad_alloc();
  // Room to backtrack over the whole text many times, which still stops an exponential expression.
  const uint64_t steps = 10'000'000 + uint64_t{64} * text_size;
  pcre2_set_match_limit(static_cast<pcre2_match_context*>(context_.get()),
                        static_cast<uint32_t>(std::min<uint64_t>(steps, UINT32_MAX)));
}

std::span<const size_t> Regex::Search::find(std::string_view text, size_t from) {
  const auto* code = static_cast<const pcre2_code*>(regex_.code_.get());
  auto* data = static_cast<pcre2_match_data*>(data_.get());
  auto* context = static_cast<pcre2_match_context*>(context_.get());
  const PCRE2_SPTR bytes = pcre_bytes(text.empty() ? "" : text);  // never null
  int groups = PCRE2_ERROR_JIT_STACKLIMIT;
  if (regex_.is_jit_compiled_) groups = pcre2_jit_match(code, bytes, text.size(), from, 0, data, context);
  if (groups == PCRE2_ERROR_JIT_STACKLIMIT)  // the interpreter backtracks on the heap
    groups = pcre2_match(code, bytes, text.size(), from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, data, context);
  if (groups == PCRE2_ERROR_NOMATCH) return {};
  if (groups < 0)
    fail_input("the regular expression '{:.200}' failed on this text: {}", regex_.pattern_,
               pcre_message(groups));
  return {pcre2_get_ovector_pointer(data), 2 * static_cast<size_t>(groups)};
}

}  // namespace shoal
