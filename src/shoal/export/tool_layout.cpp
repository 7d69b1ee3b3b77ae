#include "shoal/export/tool_layout.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal {
namespace {

constexpr const char* kOtherToolName = "made_up_other";

struct IrregularTemplate : std::exception {};

std::string with_replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

Json made_up_tool(std::string_view name) {
  const Json property = {{"type", "string"}, {"description", "Meaning"}};
  const Json parameters = {{"type", "object"},
                           {"properties", {{"key_a", property}, {"key_b", property}}},
                           {"required", {"key_a", "key_b"}}};
  return {{"type", "function"},
          {"function", {{"name", name}, {"description", "Purpose"}, {"parameters", parameters}}}};
}

// For values with no comma or colon in their strings.
std::vector<std::string> json_spellings(const Json& value) {
  const std::string spaced = with_replaced(with_replaced(dump_json(value), ",", ", "), ":", ": ");
  return {spaced, dump_json(value), dump_json(value, 2), dump_json(value, 4),
          with_replaced(spaced, "\"", "'")};
}

std::vector<std::string> tool_spellings(ToolLayout::Listing listing, std::string_view name) {
  if (listing == ToolLayout::Listing::tools) return json_spellings(made_up_tool(name));
  if (listing == ToolLayout::Listing::functions) return json_spellings(made_up_tool(name)["function"]);
  return {fmt::format(
      "// Purpose\ntype {} = (_: {{\n// Meaning\nkey_a: string,\n// Meaning\nkey_b: string,\n}}) => any;",
      name)};
}

class ToolProbe {
 public:
  ToolProbe(const TextCodec& codec, bool with_system)
      : codec_(codec), format_(*codec.reply_format().calls), with_system_(with_system) {}

  ToolLayout layout() {
    find_listing(rendered("q"));
    find_call(rendered("qcr"));
    // A letter for each item. A template may refuse all but the first few, or leave items out.
    for (const std::string_view items : {"q", "qaqaq", "qcr"}) {
      if (!add_texts(items)) throw IrregularTemplate();
    }
    for (const std::string_view items :
         {"qcraq", "qcraqaq", "qcrcr", "qcrcraq", "qccrr", "qccrraq", "qaqcr", "qcrq", "qcrqaq"})
      add_texts(items);
    layout_.has_text_before_calls = add_texts("qacr") && add_texts("qacraq") && add_texts("qcracr");
    fill_gaps();
    return layout_;
  }

 private:
  static std::string content_of(size_t index) { return fmt::format("Item {} Here", index); }

  std::string rendered(std::string_view items) const {
    const Json call = {{"id", "call00001"},
                       {"type", "function"},
                       {"function", {{"name", kNamePlaceholder}, {"arguments", arguments_}}}};
    Json messages = Json::array();
    if (with_system_) messages.push_back({{"role", "system"}, {"content", kSystemPlaceholder}});
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i] == 'c') {
        if (messages.back()["role"] != "assistant")
          messages.push_back({{"role", "assistant"}, {"content", ""}});
        messages.back()["tool_calls"].push_back(call);
        continue;
      }
      messages.push_back({{"role", items[i] == 'q'   ? "user"
                                   : items[i] == 'a' ? "assistant"
                                                     : "tool"},
                          {"content", content_of(i)}});
      if (items[i] == 'r') messages.back().update({{"name", kNamePlaceholder}, {"tool_call_id", call["id"]}});
    }
    const std::string text = codec_.render(
        messages, Json::array({made_up_tool(kNamePlaceholder), made_up_tool(kOtherToolName)}), true);
    return list_.empty() ? text : with_replaced(text, list_, kToolsPlaceholder);
  }

  void find_listing(const std::string& text) {
    using enum ToolLayout::Listing;
    if (text.find(kOtherToolName) == std::string::npos) return;
    for (const ToolLayout::Listing listing : {tools, functions, typescript}) {
      const std::vector<std::string> firsts = tool_spellings(listing, kNamePlaceholder);
      const std::vector<std::string> seconds = tool_spellings(listing, kOtherToolName);
      for (size_t i = 0; i < firsts.size(); ++i) {
        const size_t first = text.find(firsts[i]);
        const size_t second = text.find(seconds[i], first);
        if (second == std::string::npos) continue;
        layout_.listing = listing;
        layout_.between_tools = text.substr(0, second).substr(first + firsts[i].size());
        list_ = firsts[i] + layout_.between_tools + seconds[i];
        return;
      }
    }
    throw IrregularTemplate();
  }

  // Takes it from the front of `rest`, with the text before it, which is returned.
  static std::string take_through(std::string_view& rest, std::string_view part) {
    const size_t at = rest.find(part);
    if (at == std::string::npos) throw IrregularTemplate();
    const std::string before(rest.substr(0, at));
    rest.remove_prefix(at + part.size());
    return before;
  }

  void find_call(std::string_view text) {
    const size_t name = text.rfind(kNamePlaceholder, text.find("Value A"));
    if (name == std::string::npos) throw IrregularTemplate();
    std::string_view rest = text.substr(name + kNamePlaceholder.size());
    if (format_.syntax == CallFormat::Syntax::kObject || format_.syntax == CallFormat::Syntax::kJson) {
      const std::vector<std::string> spellings = json_spellings(arguments_);
      layout_.after_name =
          take_through(rest, spellings[rest.find(spellings[0]) == std::string::npos ? 1 : 0]);
    } else {
      const size_t value = rest.find("Value A");
      if (format_.syntax == CallFormat::Syntax::kPython && value != std::string::npos && value > 0)
        layout_.quote = rest.substr(value - 1, 1);
      const auto whole = [&](std::string_view own) {
        return fmt::format("{0}{1}{0}{2}{3}", layout_.quote, own, format_.padding, format_.value_close);
      };
      layout_.after_name = take_through(rest, fmt::format("{}key_a", format_.key_open));
      layout_.after_key = take_through(rest, whole("Value A"));
      layout_.between_arguments = take_through(rest, fmt::format("{}key_b", format_.key_open));
      take_through(rest, whole("Value B"));
    }
    call_ = text.substr(name, text.size() - rest.size() - name);
  }

  // False, and adds nothing, if the template refuses those items or leaves one out.
  bool add_texts(std::string_view items) {
    std::map<ChatJoint, std::string> found;
    try {
      const std::string text = rendered(items);
      std::string_view rest = text;
      ChatItem before = ChatItem::start;
      for (size_t i = 0; i < items.size(); ++i) {
        const auto item = static_cast<ChatItem>(std::string_view(" qacr").find(items[i]));
        found[{before, item, i >= items.rfind('q')}] =
            take_through(rest, item == ChatItem::call ? call_ : content_of(i));
        before = item;
      }
      found[{before, ChatItem::end, true}] = rest;
    } catch (const InputError&) {
      return false;
    } catch (const IrregularTemplate&) {
      return false;
    }
    for (const auto& [joint, text] : found) {
      if (text.find(kOtherToolName) != std::string::npos || text.find("Value A") != std::string::npos)
        return false;
    }
    layout_.texts.merge(found);
    return true;
  }

  // Ollama may cut a conversation anywhere. Where the template has no such pair, an empty item goes between.
  void fill_gaps() {
    using enum ChatItem;
    std::map<ChatJoint, std::string>& texts = layout_.texts;
    for (const auto& [joint, text] : std::map(texts)) {
      if (joint.after != end) texts.try_emplace({joint.before, joint.after, !joint.is_late}, text);
    }
    for (const auto& [first, opening] : std::map(texts)) {
      for (const auto& [second, closing] : std::map(texts)) {
        if (first.before != start && first.after == second.before && first.is_late == second.is_late &&
            second.after != end && (first.after == question || first.after == answer))
          texts.try_emplace({first.before, second.after, first.is_late}, opening + closing);
      }
    }
  }

  const TextCodec& codec_;
  const CallFormat& format_;
  bool with_system_;
  const Json arguments_ = {{"key_a", "Value A"}, {"key_b", "Value B"}};
  std::string list_, call_;  // as the template writes them
  ToolLayout layout_;
};

}  // namespace

std::optional<ToolLayout> find_tool_layout(const TextCodec& codec, bool with_system) try {
  return ToolProbe(codec, with_system).layout();
} catch (const InputError&) {
  return std::nullopt;
} catch (const IrregularTemplate&) {
  return std::nullopt;
}

}  // namespace shoal
