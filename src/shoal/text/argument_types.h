// What a tool's schema says of an argument that is written as bare text, where 5 may be a number or a string.
#pragma once

#include <cstdint>
#include <string_view>

#include "shoal/base/json_fwd.h"

namespace shoal {

class ArgumentTypes {
 public:
  // `parameters` is a tool's JSON schema, or anything else for a tool that has none.
  ArgumentTypes(const Json& parameters, std::string_view key);

  // Whether text that spells `value` means that value rather than a string. It does unless the schema allows
  // strings and not the value's type.
  bool means(const Json& value) const;
  // Whether the schema allows strings, and also numbers, arrays or objects.
  bool is_mixed() const;

 private:
  uint8_t types_ = 0;  // a bit for each that is declared
};

}  // namespace shoal
