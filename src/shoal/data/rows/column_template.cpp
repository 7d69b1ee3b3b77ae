#include "shoal/data/rows/column_template.h"

#include <algorithm>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/names.h"

namespace shoal {
namespace {

// The name in the braces that `text` starts with; empty if they hold none.
std::string_view braced_name(std::string_view text) {
  const size_t end = text.find_first_of("{}\"\\\n", 1);
  return text.starts_with('{') && end != std::string::npos && text[end] == '}'
             ? strip_blanks(text.substr(1, end - 1))
             : "";
}

// Null if there is none.
const Json* find_cell(const Json& row, std::string_view name) {
  if (const auto whole = row.find(fold_name(name)); whole != row.end()) return &*whole;
  const size_t dot = name.find('.');
  const auto outer = row.find(fold_name(name.substr(0, dot)));
  if (dot == std::string::npos || outer == row.end()) return nullptr;
  std::string path(name.substr(dot));
  std::ranges::replace(path, '.', '/');
  try {
    return &outer->at(Json::json_pointer(path));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace

ColumnTemplate::ColumnTemplate(std::string_view text, std::string_view flag) : flag_(flag) {
  constexpr std::string_view kEscaped = "nt\\";
  constexpr std::string_view kUnescaped = "\n\t\\";
  int open_braces = 0;  // that are text, so that JSON's }} is two
  for (std::string_view rest = text; !rest.empty();) {
    size_t size = 2;
    if (rest.size() > 1 && rest[0] == '\\' && kEscaped.find(rest[1]) != std::string::npos) {
      text_after_ += kUnescaped[kEscaped.find(rest[1])];
    } else if (rest.starts_with("{{") || (rest.starts_with("}}") && open_braces == 0)) {
      text_after_ += rest[0];
    } else if (const std::string_view name = braced_name(rest); !name.empty()) {
      fields_.push_back({std::exchange(text_after_, ""), std::string(name)});
      size = rest.find('}') + 1;
    } else {
      if (rest[0] == '{') ++open_braces;
      if (rest[0] == '}' && open_braces > 0) --open_braces;
      text_after_ += rest[0];
      size = 1;
    }
    rest.remove_prefix(size);
  }
  if (fields_.empty())
    fail_input("{} '{:.80}' names no column; write one in single braces, as in {{question}}", flag, text);
  for (const Field& field : fields_) {
    for (const std::string& name : {field.name, field.name.substr(0, field.name.find('.'))}) {
      if (std::ranges::count(columns_, fold_name(name)) == 0) columns_.push_back(fold_name(name));
    }
  }
}

std::string ColumnTemplate::own_text() const {
  std::string text;
  for (const Field& field : fields_) text += field.text_before;
  return text + text_after_;
}

std::string ColumnTemplate::fill(const Json& row) const {
  std::string text;
  for (const Field& field : fields_) {
    const Json* cell = find_cell(row, field.name);
    if (cell == nullptr) {
      std::vector<std::string> names;
      for (const auto& [name, value] : row.items()) names.push_back(name);
      fail_input("{} names '{}', but the columns here are {:.300}{}", flag_, field.name, comma_list(names),
                 did_you_mean(field.name, names));
    }
    text += field.text_before;
    if (!cell->is_null()) text += cell->is_string() ? cell->get_ref<const std::string&>() : dump_json(*cell);
  }
  return text + text_after_;
}

}  // namespace shoal
