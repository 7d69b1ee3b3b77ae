#include "shoal/text/call_reader.h"

#include <optional>
#include <utility>

#include "shoal/base/json.h"
#include "shoal/text/argument_types.h"
#include "shoal/text/call_scanner.h"

namespace shoal {
namespace {

std::optional<ToolCall> call_from(const Json& object, const CallFormat& format) {
  const auto name = object.find("name");
  if (name == object.end() || !name->is_string()) return std::nullopt;
  auto given = object.find("arguments");
  if (given == object.end()) given = object.find("parameters");
  if (given == object.end()) {
    // With no marker around it, {"name": "Ada"} is more likely an answer.
    if (format.may_be_bare || object.size() > 1) return std::nullopt;
    return ToolCall{.name = name->get<std::string>(), .arguments = "{}"};
  }
  const Json arguments = given->is_string() ? json_or_null(given->get<std::string>()) : *given;
  if (!arguments.is_object()) return std::nullopt;
  return ToolCall{.name = name->get<std::string>(), .arguments = dump_json(arguments)};
}

class BlockReader {
 public:
  BlockReader(std::string_view text, const CallFormat& format, const Json* tools, std::string_view addressee)
      : text_(text), scan_(text), format_(format), tools_(tools), addressee_(addressee) {}

  CallBlock run() {
    const bool is_opened = scan_.take(format_.opener) || format_.may_be_bare;
    if (is_opened && (format_.syntax == Syntax::kObject ? read_objects() : read_list()))
      return {std::move(calls_), scan_.position(), !scan_.saw_end()};
    if (!scan_.saw_end()) return {{}, scan_.position(), true};
    return {std::move(calls_), whole_size_ > 0 ? whole_size_ : text_.size(), false};
  }

 private:
  using Syntax = CallFormat::Syntax;

  // A reply may end without it.
  bool take_closer(std::string_view list_close) {
    const std::string pattern = std::string(list_close).append(" ").append(format_.closer);
    if (scan_.take(pattern)) return true;
    if (!scan_.ends_inside(pattern)) return false;
    scan_.go_to(text_.size());
    return true;
  }

  // One call, or an array of them.
  bool read_objects() {
    std::optional<Json> value = scan_.json();
    if (!value) return false;
    std::vector<ToolCall> calls;
    for (const Json& object : value->is_array() ? std::move(*value) : Json::array({std::move(*value)})) {
      std::optional<ToolCall> call = call_from(object, format_);
      if (!call) return false;
      calls.push_back(std::move(*call));
    }
    if (calls.empty() || !take_closer("")) return false;
    calls_ = std::move(calls);
    return true;
  }

  bool read_list() {
    if (!scan_.take(format_.list_open)) return false;
    while (read_call()) {
      whole_size_ = scan_.position();
      if (take_closer(format_.list_close)) return true;
      if (!scan_.take(format_.separator)) break;
    }
    return false;
  }

  bool read_call() {
    if (!scan_.take(format_.call_open)) return false;
    const std::string_view name = format_.has_name_in_block() ? scan_.name(format_.after_name) : addressee_;
    if (name.empty() || !scan_.take(format_.after_name)) return false;
    const std::optional<Json> arguments = format_.syntax == Syntax::kJson ? read_json() : read_pairs(name);
    if (!arguments) return false;
    calls_.push_back({.name = std::string(name), .arguments = dump_json(*arguments)});
    return true;
  }

  std::optional<Json> read_json() {
    std::optional<Json> arguments = scan_.json();
    if (!arguments || !arguments->is_object() || !scan_.take(format_.call_close)) return std::nullopt;
    return arguments;
  }

  std::optional<Json> read_pairs(std::string_view tool) {
    Json arguments = Json::object();
    for (bool may_go_on = true; !scan_.take(format_.call_close); may_go_on = scan_.take(format_.comma)) {
      if (!may_go_on || !scan_.take(format_.key_open)) return std::nullopt;
      const std::optional<std::string> key = scan_.key(format_.key_close, format_.quote);
      if (!key) return std::nullopt;
      std::optional<Json> value = read_value(tool, *key);
      if (!value) return std::nullopt;
      arguments[*key] = std::move(*value);
    }
    return std::make_optional<Json>(std::move(arguments));
  }

  // From the end of the key.
  std::optional<Json> read_value(std::string_view tool, const std::string& key) {
    const bool is_typed = !format_.typed_key_close.empty() && scan_.take(format_.typed_key_close);
    if (!is_typed && !scan_.take(format_.key_close)) return std::nullopt;
    if (format_.syntax == Syntax::kGemma) return scan_.literal(format_.quote);
    if (format_.syntax == Syntax::kPython)
      return !format_.quote.empty() && scan_.take(format_.quote) ? read_unescaped() : scan_.literal("");

    const size_t begin = scan_.position();
    const ArgumentTypes types(parameters_of(tool), key);
    if (is_typed || (format_.typed_key_close.empty() && !scan_.take("\"") && !scan_.take("'"))) {
      std::optional<Json> value = scan_.literal("");
      if (value && (is_typed || types.means(*value)) && scan_.take(format_.value_close)) return value;
    }
    scan_.go_to(begin);
    scan_.take_exactly(format_.padding);
    std::optional<std::string_view> text = scan_.until(format_.value_close);
    if (!text) return std::nullopt;
    if (text->ends_with(format_.padding)) text->remove_suffix(format_.padding.size());
    return std::make_optional<Json>(*text);
  }

  // The string may have its own quote in it, so it ends at the first that is followed by more of a call.
  std::optional<Json> read_unescaped() {
    const size_t begin = scan_.position();
    while (scan_.until(format_.quote)) {
      const size_t end = scan_.position();
      const bool is_last = is_after_argument();
      scan_.go_to(end);
      if (is_last) return std::make_optional<Json>(text_.substr(begin, end - format_.quote.size() - begin));
    }
    return std::nullopt;
  }

  bool is_after_argument() {
    const auto takes_name = [&](std::string_view follower) {
      const std::string_view name = scan_.name(follower);
      return !name.empty() && name.find(format_.quote) == std::string::npos && scan_.take(follower);
    };
    if (scan_.take(format_.comma)) return takes_name(format_.key_close);
    if (!scan_.take(format_.call_close)) return false;
    return take_closer(format_.list_close) ||
           (scan_.take(format_.separator) && takes_name(format_.after_name));
  }

  const Json& parameters_of(std::string_view name) const {
    static const Json kNone;
    for (const Json& tool : tools_ != nullptr ? *tools_ : kNone) {
      const Json& function = member(tool, "function");
      if (member(function, "name") == Json(name)) return member(function, "parameters");
    }
    return kNone;
  }

  std::string_view text_;
  CallScanner scan_;
  const CallFormat& format_;
  const Json* tools_;
  std::string_view addressee_;
  std::vector<ToolCall> calls_;
  size_t whole_size_ = 0;  // up to the end of the last of them
};

}  // namespace

CallBlock read_call_block(std::string_view text, const CallFormat& format, const Json* tools,
                          std::string_view addressee) {
  return BlockReader(text, format, tools, addressee).run();
}

}  // namespace shoal
