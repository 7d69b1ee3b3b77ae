#include "shoal/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

namespace shoal::jinja {
namespace {

std::string python_float(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

// `special` and `letters` pair characters with what follows the backslash. Empty if none applies.
std::string short_escape(std::string_view character, std::string_view special, std::string_view letters) {
  const size_t at = special.find(character);
  return at == std::string_view::npos ? "" : std::string{'\\', letters[at]};
}

std::string escape_for_repr(std::string_view character, std::string_view quote) {
  if (character == quote) return "\\" + std::string(quote);
  if (std::string escape = short_escape(character, "\\\n\r\t", "\\nrt"); !escape.empty()) return escape;
  const int32_t code = code_point(character);
  const utf8proc_category_t category = utf8proc_category(code);
  const bool printable = code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
  if (printable) return std::string(character);
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string escape_for_json(std::string_view character, bool ensure_ascii) {
  if (std::string escape = short_escape(character, "\"\\\n\r\t\b\f", "\"\\nrtbf"); !escape.empty())
    return escape;
  const int32_t code = code_point(character);
  if (code >= 0x20 && (code < 0x7f || !ensure_ascii)) return std::string(character);
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
}

void write_repr(const Value& value, Text& out);

void write_string_repr(const Text& text, Text& out) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.append(quote);
  out.append(text.map_characters([&](std::string_view c) { return escape_for_repr(c, quote); }));
  out.append(quote);
}

void write_list_repr(const List& list, Text& out) {
  const bool tuple = list.kind == ListKind::tuple;
  out.append(tuple ? "(" : "[");
  for (const Value& item : list.items) {
    if (&item != list.items.data()) out.append(", ");
    write_repr(item, out);
  }
  if (tuple && list.items.size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
}

void write_dict_repr(const Entries& entries, Text& out) {
  out.append("{");
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out.append(", ");
    write_repr(entry.first, out);
    out.append(": ");
    write_repr(entry.second, out);
  }
  out.append("}");
}

bool is_plain_list(const Value& value) {
  return value.is(Type::list) && value.list().kind <= ListKind::tuple;
}

void write_repr(const Value& value, Text& out) {
  if (value.is(Type::text)) {
    write_string_repr(value.text(), out);
  } else if (is_plain_list(value)) {
    write_list_repr(value.list(), out);
  } else if (value.is(Type::dict)) {
    write_dict_repr(value.dict().entries, out);
  } else if (value.is(Type::boolean)) {
    out.append(value.truth() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(value.is_whole() ? std::to_string(value.integer()) : python_float(value.real()));
  } else if (!value.is_present()) {
    out.append(value.is_defined() ? "None" : "Undefined");
  } else {
    fail_input("printing {} is not supported", value.type_name());
  }
}

std::string json_scalar(const Value& value) {
  if (value.is(Type::none)) return "null";
  if (value.is(Type::boolean)) return value.truth() ? "true" : "false";
  if (value.is(Type::integer)) return std::to_string(value.integer());
  if (!value.is(Type::real)) fail_input("cannot write {} as JSON", value.require_defined().type_name());
  if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
  return std::isnan(value.real()) ? "NaN" : python_float(value.real());
}

struct JsonWriter {
  const JsonStyle* style;
  Budget* budget;
  Text out;

  void write(const Value& value, int level) {
    budget->spend(1);
    if (value.is(Type::text)) {
      write_string(value.text());
    } else if (is_plain_list(value)) {
      write_array(value.list().items, level);
    } else if (value.is(Type::dict)) {
      write_object(value.dict().entries, level);
    } else {
      out.append(json_scalar(value));
    }
  }

  void write_string(const Text& text) {
    out.append("\"");
    out.append(
        text.map_characters([&](std::string_view c) { return escape_for_json(c, style->ensure_ascii); }));
    out.append("\"");
  }

  void new_line(int level) {
    if (!style->indent) return;
    out.append("\n");
    for (int i = 0; i < level; ++i) out.append(*style->indent);
  }

  void write_array(const Items& items, int level) {
    out.append("[");
    for (const Value& item : items) {
      if (&item != items.data()) out.append(style->item_separator);
      new_line(level + 1);
      write(item, level + 1);
    }
    if (!items.empty()) new_line(level);
    out.append("]");
  }

  void write_object(Entries entries, int level) {
    if (style->sort_keys) {
      std::ranges::stable_sort(entries,
                               [&](const auto& a, const auto& b) { return less(a.first, b.first, *budget); });
    }
    out.append("{");
    for (const auto& [key, value] : entries) {
      if (&key != &entries.front().first) out.append(style->item_separator);
      new_line(level + 1);
      write_string(key.is(Type::text) ? key.text() : Text(json_scalar(key)));
      out.append(style->key_separator);
      write(value, level + 1);
    }
    if (!entries.empty()) new_line(level);
    out.append("}");
  }
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Type::text)) return value.text();
  return value.is_defined() ? to_repr(value) : Text();
}

Text to_repr(const Value& value) {
  Text out;
  write_repr(value, out);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style, Budget& budget) {
  JsonWriter writer{.style = &style, .budget = &budget};
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace shoal::jinja
