#include "shoal/cluster/made_key.h"

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/cluster/crypto.h"

namespace shoal::cluster {
namespace {

constexpr std::string_view kMadeKeyPrefix = "shoal-";
constexpr std::string_view kCheckedMark = "c1a55e";
constexpr size_t kRandomDigits = 36;
constexpr size_t kCheckDigits = 6;
constexpr size_t kKeyDigits = kCheckedMark.size() + kRandomDigits + kCheckDigits;

std::string check_digits_of(std::string_view random) {
  return Sha256().add(random).hex().substr(0, kCheckDigits);
}

// The last 48 characters if they are hex digits, or else none.
std::string_view key_digits(std::string_view secret) {
  if (secret.size() < kKeyDigits) return {};
  const std::string_view digits = secret.substr(secret.size() - kKeyDigits);
  return digits.find_first_not_of("0123456789abcdef") == std::string_view::npos ? digits : "";
}

}  // namespace

std::string make_key() {
  const std::string random = hex_of(secure_random_bytes(kRandomDigits / 2));
  return fmt::format("{}{}{}{}", kMadeKeyPrefix, kCheckedMark, random, check_digits_of(random));
}

bool has_form_of_made_key(std::string_view secret) {
  return secret.starts_with(kMadeKeyPrefix) && secret.size() == kMadeKeyPrefix.size() + kKeyDigits &&
         !key_digits(secret).empty();
}

bool has_check_digits(std::string_view secret) {
  const std::string_view digits = key_digits(secret);
  return !digits.empty() &&
         digits.ends_with(check_digits_of(digits.substr(kCheckedMark.size(), kRandomDigits)));
}

std::string checked_secret(std::string_view typed) {
  constexpr std::string_view kAdvice = "Copy all of what 'shoal node --print-key' shows on the other machine";
  std::string secret(without_blanks(typed));
  if (secret.empty()) fail_input("the key is empty.\n{}.", kAdvice);
  if (has_form_of_made_key(secret)) {
    // One slip spoils either the mark or the check, and a key without check digits has neither.
    if (key_digits(secret).starts_with(kCheckedMark) != has_check_digits(secret))
      fail_input("the key is mistyped: one of its digits is wrong.\n{}.", kAdvice);
    return secret;
  }
  const std::string lower = ascii_lower(secret);
  const bool ends_as_made =
      !key_digits(lower).empty() && lower.ends_with(fmt::format("-{}", key_digits(lower)));
  if (lower.starts_with(kMadeKeyPrefix) || lower.find(kCheckedMark) != std::string::npos || ends_as_made) {
    fail_input(
        "the key is mistyped or cut off: it should be '{}' and {} of 0-9 and a-f, {} characters in all, and "
        "it has {}.\n{}. A secret of your own must look unlike that.",
        kMadeKeyPrefix, kKeyDigits, kMadeKeyPrefix.size() + kKeyDigits, secret.size(), kAdvice);
  }
  return secret;
}

}  // namespace shoal::cluster
