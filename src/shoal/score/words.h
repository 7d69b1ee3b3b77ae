// The ways in which text is simplified before it is compared.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal::score {

// Letter by letter, in any script.
std::string lower_case(std::string_view text);

// Of ASCII only.
std::string without_punctuation(std::string_view text);

std::string_view trimmed(std::string_view text);

// The words of the text in lower case, without punctuation, and without the stop words at either end.
std::vector<std::string> lenient_words(std::string_view text);

// In lower case, without spaces or , . / - _ * ? + ^ and with " for '.
std::string squeezed(std::string_view text);

}  // namespace shoal::score
