#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/json_scan.h"
#include "shoal/data/readers/json_values.h"
#include "shoal/data/readers/row_source.h"

namespace shoal {
namespace {

enum class JsonLayout : uint8_t {
  lines,    // a row ends with its line, so reading can go on after any fault
  objects,  // rows that span lines, one after another
  list,     // [row, row]
  wrapped,  // {"data": [row, row]}
};

// `head` starts with the first row. If that is broken, the next line tells.
bool has_row_per_line(std::string_view head) {
  const JsonExtent first = scan_json_value(head, false);
  const size_t line = first_line_length(head);
  if (first.status == JsonExtent::Status::complete) return first.size <= line;
  const std::string_view rest = head.substr(line + json_space_length(head.substr(line)));
  return rest.empty() || rest.starts_with('{') || !head.starts_with('{');
}

std::string row_limit_fault(JsonExtent::Status status) {
  if (status == JsonExtent::Status::too_deep)
    return fmt::format("JSON nests deeper than {} levels", kMaxJsonDepth);
  if (status == JsonExtent::Status::too_wide)
    return fmt::format("an object has more than {} keys", kMaxColumns);
  return row_too_long();
}

class JsonRows final : public TextRowSource {
 public:
  JsonRows(TextInput input, const ColumnMap& columns) : TextRowSource(std::move(input)), columns_(&columns) {
    skip_space();
    const std::string_view head = input_.peek(TextInput::kHeadBytes);
    if (head.starts_with('[')) {
      layout_ = JsonLayout::list;
      input_.consume(head.substr(0, 1));
    } else if (const std::optional<JsonMember> list = find_wrapped_list(head, columns)) {
      layout_ = JsonLayout::wrapped;
      input_.reporter().info(fmt::format("{}: reading the list under '{:.80}'", input_.name(), list->key));
      report_unread(scan_json_members(head.substr(0, list->value_offset)), list->key);
      input_.consume(head.substr(0, list->value_offset + 1));
    } else {
      layout_ = has_row_per_line(head) ? JsonLayout::lines : JsonLayout::objects;
    }
  }

  std::optional<Record> next() override {
    if (!find_row()) return std::nullopt;
    const uint64_t line = input_.line();
    const std::string place = input_.place(line);
    const std::string_view raw = take_row(place);
    input_.check(raw, line);
    const std::string text = raw.size() > TextInput::kLongRowBytes ? wanted_text(raw) : input_.decode(raw);
    input_.shrink();
    Json row = parse_row_json(text, place, columns_);
    if (!row.is_object()) {
      throw BadRow(
          fmt::format(R"({}: a row must be an object such as {{"text": "..."}}, but this is a JSON {})",
                      place, row.type_name()));
    }
    return Record{std::make_shared<Json>(std::move(row)), place};
  }

 private:
  // The one list of objects in a lone object that is not itself a row.
  static std::optional<JsonMember> find_wrapped_list(std::string_view head, const ColumnMap& columns) {
    const JsonExtent whole = scan_json_value(head, false);
    const std::string_view rest = head.substr(whole.size);
    if (whole.status == JsonExtent::Status::complete && json_space_length(rest) < rest.size())
      return std::nullopt;
    const std::vector<JsonMember> members = scan_json_members(head);
    if (std::ranges::any_of(members,
                            [&](const JsonMember& member) { return columns.marks_a_row(member.key); })) {
      return std::nullopt;
    }
    const auto list = std::ranges::find_if(members, &JsonMember::holds_objects);
    return list == members.end() ? std::nullopt : std::optional(*list);
  }

  // The wrapper's keys beside the list.
  void report_unread(const std::vector<JsonMember>& members, std::string_view list_key) const {
    std::vector<std::string> keys;
    for (const JsonMember& member : members) {
      if (member.key != list_key) keys.emplace_back(member.key);
    }
    if (keys.empty()) return;
    input_.reporter().info(
        fmt::format("{}: not read, as outside the list of rows: {:.300}", input_.name(), comma_list(keys)));
  }

  // The row with null for the values that nothing wants, which can take many times their size once parsed.
  std::string wanted_text(std::string_view raw) {
    std::string text;
    size_t at = 0;
    for (const JsonMember& member : scan_json_members(raw)) {
      if (member.value_size == 0) break;
      const Json key =
          Json::parse('"' + input_.decode(member.key) + '"', nullptr, /*allow_exceptions=*/false);
      if (!key.is_string() || columns_->keeps(key.get_ref<const std::string&>())) continue;
      text.append(raw.substr(at, member.value_offset - at)).append("null");
      at = member.value_offset + member.value_size;
    }
    if (at == 0) return input_.decode(raw);
    return input_.decode(text.append(raw.substr(at)));
  }

  // Returns the next byte, or nothing at the end.
  std::string_view skip_space() {
    while (true) {
      const std::string_view window = input_.peek(256);
      const size_t length = json_space_length(window);
      if (length == 0) return window.substr(0, 1);
      input_.consume(window.substr(0, length));
    }
  }

  // Moves to the start of the next row, if there is one.
  bool find_row() {
    const bool in_list = layout_ == JsonLayout::list || layout_ == JsonLayout::wrapped;
    while (true) {
      const std::string_view next = skip_space();
      if (next.empty() && in_list) {
        fail_input("{}: the file ends before its list does; it was probably cut short",
                   input_.place(input_.line()));
      }
      const bool closes = in_list && next == "]";
      if (next != "," && !closes) return !next.empty();
      input_.consume(next);
      if (closes && !open_next_list()) return false;
    }
  }

  // After a list: joined files have another, and anything else would be lost.
  bool open_next_list() {
    if (layout_ == JsonLayout::wrapped) skip_rest_of_wrapper();
    const std::string_view next = skip_space();
    if (next.empty()) return false;
    if (next != "[" || layout_ == JsonLayout::wrapped) {
      fail_input("{}: more text follows the list of rows; put every row inside the list",
                 input_.place(input_.line()));
    }
    input_.consume(next);
    return true;
  }

  void skip_rest_of_wrapper() {
    constexpr std::string_view kStandIn = R"({"":[])";
    std::string_view tail;
    input_.scan_row([&](std::string_view window, bool at_end) {
      tail = window;
      return at_end;
    });
    const std::string object = std::string(kStandIn).append(tail);
    const std::vector<JsonMember> members = scan_json_members(object);
    for (const JsonMember& member : members) {
      if (!member.holds_objects) continue;
      fail_input("{}: the object holds a second list of rows, '{:.80}'; save each list as its own file",
                 input_.name(), member.key);
    }
    const JsonExtent extent = scan_json_value(object, false);
    if (extent.status != JsonExtent::Status::complete) {
      fail_input("{}: the object around the list of rows is not closed", input_.place(input_.line()));
    }
    report_unread(members, "");
    input_.consume(tail.substr(0, extent.size - kStandIn.size()));
  }

  std::string_view take_row(const std::string& place) {
    using Status = JsonExtent::Status;
    const bool lines = layout_ == JsonLayout::lines;
    JsonExtent extent{};
    std::string_view raw;
    const bool fits = input_.scan_row([&](std::string_view window, bool at_end) {
      extent = scan_json_value(window, lines);
      // Whatever else a line holds, such as a title or a comment, is one bad row.
      if (lines && window[0] != '{') {
        const size_t length = first_line_length(window);
        extent = {length < window.size() ? Status::line_ended : Status::unfinished, length};
      }
      raw = window.substr(0, extent.size);
      return at_end || extent.status != Status::unfinished;
    });

    if (!fits || extent.status == Status::too_deep || extent.status == Status::too_wide) {
      if (!lines) fail_input("{}: {}", place, row_limit_fault(extent.status));
      input_.skip_rest_of_line();
      throw BadRow(fmt::format("{}: {}", place, row_limit_fault(extent.status)));
    }
    if (!lines && extent.status == Status::line_ended) {
      fail_input("{}: not valid JSON: a string is not closed on its line; write a line break in one as \\n",
                 input_.place(input_.line() + count_line_ends(raw)));
    }
    if (!lines && extent.status == Status::unfinished) {
      fail_input("{}: the file ends inside this row; it was cut short, or a bracket is missing", place);
    }
    input_.consume(raw);
    return raw;
  }

  const ColumnMap* columns_;
  JsonLayout layout_ = JsonLayout::lines;
};

}  // namespace

std::unique_ptr<RowSource> open_json_rows(TextInput input, const ColumnMap& columns) {
  return std::make_unique<JsonRows>(std::move(input), columns);
}

}  // namespace shoal
