#include "shoal/data/readers/json_values.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "shoal/base/json.h"
#include "shoal/data/readers/json_scan.h"
#include "shoal/data/readers/names.h"

namespace shoal {
namespace {

bool names_list_of_numbers(std::string_view column) {
  constexpr std::array<std::string_view, 6> kEndings = {"ids",   "labels", "mask",
                                                        "masks", "weight", "weights"};
  const std::string name = fold_name(column);
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

// Receives the events of Json::sax_parse.
class JsonRowBuilder {
 public:
  // With a `column`, the text is its value and not a whole row.
  JsonRowBuilder(const ColumnMap* columns, const std::string* column, const std::string& place)
      : columns_(columns), place_(&place) {
    open_.reserve(4);
    if (column != nullptr) {
      open_.push_back({.is_object = true, .keys = {*column}});
    }
  }

  Json take() { return std::move(open_.empty() ? root_ : open_[0].values[0]); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  // Only a number with a minus sign comes here.
  bool number_integer(int64_t value) { return add(value == 0 && is_text() ? Json("-0") : Json(value)); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool string(std::string& value) {
    return add(value.size() > kWorthMoving ? Json(std::move(value)) : Json(value));
  }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_float(double value, const std::string& typed) {
    if (is_text()) return add(Json(value).dump() == typed ? Json(value) : Json(typed));
    if (typed.find_first_of(".eE") == std::string::npos && is_in_call()) {
      throw BadRow(fmt::format("{}: {:.60} has too many digits to keep as a number; put it in quotes",
                               *place_, typed));
    }
    return add(value);
  }

  bool start_array(size_t /*size*/) { return open(false); }
  bool start_object(size_t /*size*/) { return open(true); }

  bool key(const std::string& name) {
    std::vector<std::string>& keys = open_.back().keys;
    keys.push_back(name);
    if (std::ranges::count(keys, name) > 1 && is_wanted()) {
      throw BadRow(fmt::format("{}: an object has the key '{:.60}' twice; keep one", *place_, name));
    }
    return true;
  }

  bool end_array() {
    Json list(std::move(open_.back().values));
    open_.pop_back();
    return add(std::move(list));
  }

  bool end_object() {
    Open& members = open_.back();
    Json object = Json::object();
    // Growing an ordered object would copy its values.
    object.get_ref<Json::object_t&>().reserve(members.keys.size());
    for (size_t i = 0; i < members.keys.size(); ++i)
      object[std::move(members.keys[i])] = std::move(members.values[i]);
    open_.pop_back();
    return add(std::move(object));
  }

  static bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) {
    return false;
  }

 private:
  // A shorter string is copied, so that the parser keeps its buffer.
  static constexpr size_t kWorthMoving = size_t{64} << 10;

  struct Open {
    bool is_object = false;
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open(bool is_object) {
    open_.push_back({.is_object = is_object});
    return open_.size() <= kMaxJsonDepth;
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  bool is_wanted() const {
    return !open_.empty() && open_[0].is_object &&
           (columns_ == nullptr || columns_->wants(open_[0].keys.back()));
  }

  // The keys that lead from the column to the coming value.
  std::vector<std::string_view> inner_keys() const {
    std::vector<std::string_view> keys;
    for (size_t i = 1; i < open_.size(); ++i) {
      if (open_[i].is_object) keys.emplace_back(open_[i].keys.back());
    }
    return keys;
  }

  bool is_text() const {
    if (!is_wanted()) return false;
    const std::vector<std::string_view> keys = inner_keys();
    if (keys.empty()) return open_.size() == 1 || !names_list_of_numbers(open_[0].keys.back());
    const bool of_message = keys[0] == "content" || keys[0] == "value" || keys[0] == "text";
    const bool of_part = keys.size() == 2 && keys[1] == "text" && !open_[open_.size() - 2].is_object;
    return of_message && open_.back().is_object && (keys.size() == 1 || of_part);
  }

  bool is_in_call() const {
    return is_wanted() && std::ranges::any_of(inner_keys(), [](std::string_view key) {
             return key == "arguments" || key == "content" || key == "value";
           });
  }

  const ColumnMap* columns_;
  const std::string* place_;
  std::vector<Open> open_;
  Json root_;
};

[[noreturn]] void refuse_row_json(std::string_view text, const std::string& place) {
  if (text.starts_with("{'") || text.starts_with("[{'")) {
    throw BadRow(place + ": this is Python's notation, not JSON; write it with json.dumps");
  }
  if (text.starts_with(kMarkdownFence))
    throw BadRow(place + ": this is a Markdown fence, not JSON; remove the ``` lines");
  if (text.starts_with('#') || text.starts_with("//"))
    throw BadRow(place + ": JSON has no comments; remove this line");
  std::string message = fmt::format("{}: JSON nests deeper than {} levels", place, kMaxJsonDepth);
  try {
    parse_json(text, place);
  } catch (const InputError& error) {
    message = error.what();
  }
  if (message.ends_with("unexpected '}'; expected string literal")) {
    throw BadRow(place + ": not valid JSON: a comma stands before a closing brace; remove it");
  }
  // The parser counts lines from the start of the row, which would contradict the place.
  constexpr std::string_view kFirstLine = "parse error at line 1, ";
  if (const size_t at = message.find(kFirstLine); at != std::string::npos)
    message.erase(at, kFirstLine.size());
  constexpr std::string_view kLaterLine = "parse error at line";
  if (const size_t at = message.find(kLaterLine); at != std::string::npos) {
    message.replace(at, kLaterLine.size(), "the row's line");
  }
  throw BadRow(message);
}

Json build_row_json(std::string_view text, const ColumnMap* columns, const std::string* column,
                    const std::string& place) {
  if (JsonRowBuilder builder(columns, column, place); Json::sax_parse(text, &builder)) return builder.take();
  const std::string finite = without_non_finite_numbers(text);
  if (finite == text) refuse_row_json(text, place);
  return build_row_json(finite, columns, column, place);
}

}  // namespace

Json parse_row_json(std::string_view text, const std::string& place, const ColumnMap* columns) {
  return build_row_json(text, columns, nullptr, place);
}

Json parse_cell_json(std::string_view text, const std::string& column, const std::string& place) {
  return build_row_json(text, nullptr, &column, place);
}

}  // namespace shoal
