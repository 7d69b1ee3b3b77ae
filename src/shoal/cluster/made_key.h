// The form of the keys that shoal makes: "shoal-" and 48 hex digits.
#pragma once

#include <string>
#include <string_view>

namespace shoal::cluster {

// Six fixed digits, 144 random bits, and six digits that check those.
std::string make_key();

// Any 48 digits have the form: a key need not have check digits.
bool has_form_of_made_key(std::string_view secret);
bool has_check_digits(std::string_view secret);

// What a person typed or pasted, without blanks around it. Throws InputError, without quoting it, if it is
// empty or looks like a made key that was damaged on the way.
std::string checked_secret(std::string_view typed);

}  // namespace shoal::cluster
