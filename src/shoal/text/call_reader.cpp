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

// The text of a value so far, without the closing marks that more of it would push back.
std::string start_of(const Json& begun) {
  std::string text = dump_json(begun);
  text.resize(text.find_last_not_of("\"]}\\") + 1);
  return text;
}

class BlockReader {
 public:
  BlockReader(std::string_view text, const CallFormat& format, const Json* tools, std::string_view addressee,
              bool is_streamed)
      : text_(text),
        scan_(text, is_streamed),
        is_streamed_(is_streamed),
        format_(format),
        tools_(tools),
        addressee_(addressee) {}

  CallBlock run() {
    const bool is_opened = scan_.take(format_.opener) || format_.may_be_bare;
    if (is_opened && (format_.syntax == Syntax::kObject ? read_objects() : read_list()))
      return {calls_, scan_.position(), !scan_.saw_end(), begun_calls()};
    if (!scan_.saw_end()) return {{}, scan_.position(), true};
    return {calls_, whole_size_ > 0 ? whole_size_ : text_.size(), false, begun_calls()};
  }

 private:
  using Syntax = CallFormat::Syntax;

  std::vector<ToolCall> begun_calls() const {
    if (certain_) return *certain_;
    std::vector<ToolCall> calls;
    for (size_t i = 0; is_streamed_ && i < begun_.size(); ++i) {
      const auto& [name, arguments] = begun_[i];
      calls.push_back(
          {.name = name, .arguments = i + 1 < begun_.size() ? dump_json(arguments) : start_of(arguments)});
    }
    return calls;
  }

  // The name is known once the arguments follow it.
  void note_begun(const Json& value) {
    for (const Json& object : value.is_array() ? value : Json::array({value})) {
      const Json& arguments = member(object, object.contains("arguments") ? "arguments" : "parameters");
      if (!arguments.is_object() || object.begin().key() != "name" || !object["name"].is_string()) return;
      begun_.emplace_back(object["name"], arguments);
    }
  }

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
    if (is_streamed_) note_begun(value ? *value : scan_.take_begun().value_or(Json()));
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
    Json& arguments = begun_.emplace_back(name, Json::object()).second;
    if (!(format_.syntax == Syntax::kJson ? read_json(arguments) : read_pairs(name, arguments))) return false;
    calls_.push_back({.name = std::string(name), .arguments = dump_json(arguments)});
    return true;
  }

  // These two leave what they have read in `arguments`, also if they fail.
  bool read_json(Json& arguments) {
    const std::optional<Json> whole = scan_.json();
    Json value = whole ? *whole : scan_.take_begun().value_or(Json());
    if (!value.is_object()) return false;
    arguments = std::move(value);
    return whole && scan_.take(format_.call_close);
  }

  bool read_pairs(std::string_view tool, Json& arguments) {
    for (bool may_go_on = true; !scan_.take(format_.call_close); may_go_on = scan_.take(format_.comma)) {
      if (!may_go_on || !scan_.take(format_.key_open)) return false;
      const std::optional<std::string> key = scan_.key(format_.key_close, format_.quote);
      if (!key) return false;
      std::optional<Json> begun;
      std::optional<Json> value = read_value(tool, *key, begun);
      // More text may show that this value is another.
      if (value && scan_.saw_end()) certain_ = begun_calls();
      if (value || begun) scan_.put(arguments, *key, std::move(value ? *value : *begun));
      if (!value) return false;
    }
    return true;
  }

  std::optional<Json> read_literal(std::string_view quote, std::optional<Json>& begun) {
    std::optional<Json> value = scan_.literal(quote);
    if (!value) begun = scan_.take_begun();
    return value;
  }

  // From the end of the key. If the text ends first, `begun` gets what is certain of it.
  std::optional<Json> read_value(std::string_view tool, const std::string& key, std::optional<Json>& begun) {
    const bool is_typed = !format_.typed_key_close.empty() && scan_.take(format_.typed_key_close);
    if (!is_typed && !scan_.take(format_.key_close)) return std::nullopt;
    if (format_.syntax == Syntax::kGemma) return read_literal(format_.quote, begun);
    if (format_.syntax == Syntax::kPython)
      return !format_.quote.empty() && scan_.take(format_.quote) ? read_unescaped(begun)
                                                                 : read_literal("", begun);

    const size_t begin = scan_.position();
    const ArgumentTypes types(parameters_of(tool), key);
    if (is_typed || (format_.typed_key_close.empty() && !scan_.take("\"") && !scan_.take("'"))) {
      std::optional<Json> value = scan_.literal("");
      if (value && (is_typed || types.means(*value)) && scan_.take(format_.value_close)) return value;
    }
    scan_.go_to(begin);
    scan_.take_exactly(format_.padding);
    const bool is_string = !scan_.saw_end();
    std::optional<std::string_view> text = scan_.until(format_.value_close);
    std::string_view bare = text.value_or(scan_.rest_before(format_.value_close));
    if (bare.ends_with(format_.padding)) bare.remove_suffix(format_.padding.size());
    if (text) return std::make_optional<Json>(bare);
    if (is_string) begun.emplace(bare);
    return std::nullopt;
  }

  // The string may have its own quote in it, so it ends at the first that is followed by more of a call.
  std::optional<Json> read_unescaped(std::optional<Json>& begun) {
    const size_t begin = scan_.position();
    begun.emplace(text_.substr(begin, text_.find(format_.quote, begin) - begin));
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
  bool is_streamed_;
  const CallFormat& format_;
  const Json* tools_;
  std::string_view addressee_;
  std::vector<ToolCall> calls_;
  std::vector<std::pair<std::string, Json>> begun_;  // names and arguments, of those and of one that is open
  std::optional<std::vector<ToolCall>> certain_;     // the start of those, if the rest is in doubt
  size_t whole_size_ = 0;                            // up to the end of the last whole one
};

}  // namespace

CallBlock read_call_block(std::string_view text, const CallFormat& format, const Json* tools,
                          std::string_view addressee, bool is_streamed) {
  return BlockReader(text, format, tools, addressee, is_streamed).run();
}

}  // namespace shoal
