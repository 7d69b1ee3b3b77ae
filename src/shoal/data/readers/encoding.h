// Which files --encoding is for, and converting a file as it is read.
#pragma once

#include <string>

#include "shoal/base/text_file.h"
#include "shoal/data/readers/byte_input.h"

namespace shoal {

// Whether all of it is. A zero byte or an escape of ISO 2022 is not, as other encodings are known by them.
bool is_utf8_file(const Path& path);

// Whether each byte is a character of its own and ASCII means itself, so that rows can be found unconverted.
bool is_single_byte(const std::string& encoding);

// A unit that is no character becomes a byte that is not UTF-8, so that its row can be named later.
ByteInput converted_to_utf8(ByteInput input, const TextEncoding& encoding, const std::string& name);

}  // namespace shoal
