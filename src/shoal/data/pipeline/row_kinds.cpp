#include "shoal/data/pipeline/row_kinds.h"

#include <algorithm>
#include <array>
#include <limits>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/example.h"
#include "shoal/data/pipeline/conversation.h"

namespace shoal {
namespace {

enum class RowKind : uint8_t { ids, messages, share_gpt, completion, alpaca, text, answer };

struct RowShape {
  RowKind kind;
  std::array<std::string_view, 2> required;  // "" is no column
  std::array<std::string_view, 3> optional;
};

// The first that fits is taken. Published data often has a flattened `text` beside its structured columns.
constexpr std::array<RowShape, 7> kRowShapes = {{
    {RowKind::ids, {"input_ids"}, {"labels"}},
    {RowKind::messages, {"messages"}, {"system", "tools", "functions"}},
    {RowKind::share_gpt, {"conversations"}, {"system", "tools", "functions"}},
    {RowKind::completion, {"prompt", "completion"}, {"system", "tools", "functions"}},
    {RowKind::alpaca, {"instruction", "output"}, {"system", "input", "history"}},
    {RowKind::text, {"text"}, {}},
    {RowKind::answer, {"question", "answer"}, {"system"}},
}};

std::vector<std::string> columns_of(const RowShape& shape) {
  std::vector<std::string> names(shape.required.begin(), shape.required.end());
  names.insert(names.end(), shape.optional.begin(), shape.optional.end());
  std::erase(names, "");
  return names;
}

[[noreturn]] void fail_unknown_columns(const Json& columns) {
  constexpr size_t kMostListed = 12;
  constexpr size_t kLongestName = 40;
  std::vector<std::string> found;
  for (const auto& [name, value] : columns.items()) {
    if (found.size() == kMostListed) {
      found.emplace_back("...");
      break;
    }
    found.push_back(name.substr(0, kLongestName) + (value.is_null() ? " (null)" : ""));
  }
  fail_input(
      "found {}, but a row needs text, prompt + completion, messages, conversations, instruction + output or "
      "input_ids; map other names with --columns, as in --columns prompt=NAME,completion=NAME or --columns "
      "text=NAME",
      found.empty() ? "no columns" : "the columns " + comma_list(found));
}

// A shape that --columns names comes before any other.
const RowShape& find_shape(const Json& columns, const DataOptions& options) {
  const auto present = [&](std::string_view name) {
    return name.empty() || !member(columns, name).is_null();
  };
  const auto renamed = [&](std::string_view name) {
    return std::ranges::any_of(options.columns, [&](const auto& rename) { return rename.first == name; });
  };
  const RowShape* first = nullptr;
  for (const RowShape& shape : kRowShapes) {
    if (!std::ranges::all_of(shape.required, present)) continue;
    if (std::ranges::any_of(shape.required, renamed)) return shape;
    if (first == nullptr) first = &shape;
  }
  if (first == nullptr) fail_unknown_columns(columns);
  return *first;
}

std::vector<int32_t> parse_id_list(const Json& columns, std::string_view name) {
  const Json& list = member(columns, name);
  if (!list.is_array()) fail_input("`{}` must be a list of whole numbers, not {}", name, list.type_name());
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& item : list) {
    if (!item.is_number_integer()) fail_input("item {} of `{}` is not a whole number", ids.size() + 1, name);
    const auto id = item.get<double>();
    if (id > std::numeric_limits<int32_t>::max() || (id < 0 && (name != "labels" || id != kNoTarget))) {
      fail_input("`{}` holds {}, which is not a token id{}", name, item.dump(),
                 name == "labels" ? " or -100" : "");
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

IdsRow parse_ids_row(const Json& columns) {
  IdsRow row;
  row.ids = parse_id_list(columns, "input_ids");
  row.labels = member(columns, "labels").is_null() ? row.ids : parse_id_list(columns, "labels");
  if (row.labels.size() != row.ids.size()) {
    fail_input("{} `labels` for {} `input_ids`; give one for each id, unshifted, with -100 for none",
               row.labels.size(), row.ids.size());
  }
  return row;
}

TextRow parse_text_row(const Json& columns) {
  const Json& text = member(columns, "text");
  if (!text.is_string()) fail_input("`text` must be a string, not {}", text.type_name());
  return {text.get_ref<const std::string&>()};
}

// Joins the parts that are not empty with a blank line.
std::string paragraphs(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "\n\n" + second;
}

ChatRow chat_row(Conversation conversation, const Json& columns) {
  const Json& tools = member(columns, "tools");
  return {std::make_shared<const Json>(conversation.finish(text_member(columns, "system"))),
          std::make_shared<const Json>(tools.is_null() ? member(columns, "functions") : tools)};
}

RowContent parse_exchange(const Json& columns, const RowShape& shape, bool has_template) {
  const auto [prompt_name, answer_name] = shape.required;
  Conversation conversation;
  if (shape.kind == RowKind::alpaca) conversation.add_history(member(columns, "history"));

  const bool prompt_is_list = member(columns, prompt_name).is_array();
  const bool answer_is_list = member(columns, answer_name).is_array();
  std::string prompt = prompt_is_list ? "" : text_member(columns, prompt_name);
  std::string answer = answer_is_list ? "" : text_member(columns, answer_name);
  if (shape.kind == RowKind::alpaca) prompt = paragraphs(prompt, text_member(columns, "input"));
  if (!has_template && !prompt_is_list && !answer_is_list && conversation.empty()) {
    return PairRow{paragraphs(text_member(columns, "system"), prompt), std::move(answer)};
  }

  if (prompt_is_list) {
    conversation.add_turns(member(columns, prompt_name), prompt_name);
    conversation.ignore_answers_so_far();
  } else {
    conversation.add("user", prompt);
  }
  if (answer_is_list) {
    conversation.add_turns(member(columns, answer_name), answer_name);
  } else {
    conversation.add("assistant", answer);
  }
  return chat_row(std::move(conversation), columns);
}

}  // namespace

std::vector<std::string> row_columns() {
  std::vector<std::string> names;
  for (const RowShape& shape : kRowShapes) {
    for (std::string& name : columns_of(shape)) {
      if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
    }
  }
  return names;
}

ReaderOptions reader_options_for(const DataOptions& options) {
  std::vector<std::string> renames;
  renames.reserve(options.columns.size());
  for (const auto& [target, source] : options.columns)
    renames.push_back(fmt::format("{}={}", target, source));
  return {row_columns(), parse_column_renames(comma_list(renames)), options.encoding};
}

RowContent parse_row(const Json& columns, const DataOptions& options, bool has_template) {
  const RowShape& shape = find_shape(columns, options);
  if (shape.kind == RowKind::ids) return parse_ids_row(columns);
  if (shape.kind == RowKind::text) return parse_text_row(columns);
  if (shape.kind != RowKind::messages && shape.kind != RowKind::share_gpt) {
    return parse_exchange(columns, shape, has_template);
  }
  Conversation conversation;
  conversation.add_turns(member(columns, shape.required[0]), shape.required[0]);
  return chat_row(std::move(conversation), columns);
}

std::string row_as_json(const Json& columns, const DataOptions& options) {
  Json row = Json::object();
  for (const std::string& name : columns_of(find_shape(columns, options))) {
    if (const Json& value = member(columns, name); !value.is_null()) row[name] = value;
  }
  return dump_json(row);
}

std::string text_row_as_json(std::string_view text) { return dump_json(Json{{"text", text}}); }

size_t memory_bytes(const Json& value) {
  constexpr size_t kPerValue = 64;
  if (value.is_string()) return kPerValue + value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return sizeof(Json);
  size_t bytes = kPerValue;
  for (const Json& item : value) bytes += memory_bytes(item);
  return bytes;
}

}  // namespace shoal
