#include "shoal/hub/card_yaml.h"

#include <vector>

#include "shoal/base/strings.h"

namespace shoal {
namespace {

constexpr int kDeepestYaml = 32;

class OtherYaml : public std::exception {};

void expect_yaml(bool is_as_expected) {
  if (!is_as_expected) throw OtherYaml();
}

struct YamlLine {
  size_t indent = 0;
  std::string_view text;

  bool is_item() const { return text == "-" || text.starts_with("- "); }
};

// Reads the values within one line.
class LineScanner {
 public:
  explicit LineScanner(std::string_view text) : rest_(text) {}

  // Takes "KEY:" off the front, if it is there.
  std::optional<std::string> key(bool in_brackets = false) {
    if (is_done() || rest_.starts_with('[') || rest_.starts_with('{')) return std::nullopt;
    const std::string_view before = rest_;
    const Json name = scalar(in_brackets);
    if (name.is_string() && name != "<<" && take(':')) return name.get<std::string>();
    rest_ = before;
    return std::nullopt;
  }

  bool is_done() {
    rest_ = without_blanks(rest_);
    return rest_.empty() || rest_.starts_with('#');
  }

  Json last_value() {
    Json last = value(0);
    expect_yaml(is_done());
    return last;
  }

 private:
  bool take(char mark) {
    if (is_done() || rest_.front() != mark) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Json value(int depth) {
    expect_yaml(depth < kDeepestYaml);
    const bool is_list = take('[');
    if (!is_list && !take('{')) return scalar(depth > 0);
    Json items = is_list ? Json::array() : Json::object();
    const char end = is_list ? ']' : '}';
    while (!take(end)) {
      if (is_list) {
        items.push_back(value(depth + 1));
      } else {
        const std::optional<std::string> name = key(true);
        if (!name) throw OtherYaml();
        items[*name] = value(depth + 1);
      }
      expect_yaml(take(',') || rest_.starts_with(end));
    }
    return items;
  }

  Json scalar(bool in_brackets) {
    expect_yaml(!is_done());
    if (rest_.starts_with('"')) return double_quoted();
    if (rest_.starts_with('\'')) return single_quoted();
    expect_yaml(!is_one_of(rest_.front(), "&*!|>%@`?,]}") && !YamlLine{0, rest_}.is_item());
    size_t end = 0;
    for (; end < rest_.size(); ++end) {
      const bool ends_word = end + 1 == rest_.size() || is_one_of(rest_[end + 1], " \t");
      const bool starts_comment = rest_[end] == '#' && is_one_of(rest_[end - 1], " \t");
      if ((rest_[end] == ':' && ends_word) || starts_comment ||
          (in_brackets && is_one_of(rest_[end], ",[]{}")))
        break;
    }
    const std::string_view text = without_blanks(rest_.substr(0, end));
    rest_.remove_prefix(end);
    return text == "~" || ascii_lower(text) == "null" ? Json() : Json(text);
  }

  // JSON's escapes are YAML's too.
  Json double_quoted() {
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    Json text = json_or_null(rest_.substr(0, end + 1));
    expect_yaml(text.is_string());
    rest_.remove_prefix(end + 1);
    return text;
  }

  Json single_quoted() {
    std::string text;
    for (;; text += '\'') {
      const size_t end = rest_.find('\'', 1);
      expect_yaml(end != std::string_view::npos);
      text += rest_.substr(1, end - 1);
      rest_.remove_prefix(end + 1);
      if (!rest_.starts_with('\'')) return text;
    }
  }

  static bool is_one_of(char letter, std::string_view letters) {
    return letters.find(letter) != std::string_view::npos;
  }

  std::string_view rest_;
};

// Reads what indentation nests.
class BlockReader {
 public:
  explicit BlockReader(std::vector<YamlLine> lines) : lines_(std::move(lines)) {}

  Json whole() {
    Json all = block(0);
    expect_yaml(next_ == lines_.size());
    return all;
  }

 private:
  bool is_next_at(size_t indent) const { return next_ < lines_.size() && lines_[next_].indent == indent; }
  bool is_next_within(size_t indent) const { return next_ < lines_.size() && lines_[next_].indent > indent; }

  Json block(int depth) {
    const YamlLine line = lines_[next_];
    expect_yaml(depth < kDeepestYaml && !line.text.starts_with('\t'));
    if (line.is_item()) return list(line.indent, depth);
    if (LineScanner(line.text).key()) return map(line.indent, depth);
    ++next_;
    return LineScanner(line.text).last_value();
  }

  Json list(size_t indent, int depth) {
    Json items = Json::array();
    while (is_next_at(indent) && lines_[next_].is_item()) {
      YamlLine& line = lines_[next_];
      if (LineScanner(line.text.substr(1)).is_done()) {
        ++next_;
      } else {
        // What follows the dash is the first line of a block that starts there.
        const size_t start = line.text.find_first_not_of(' ', 1);
        line = {indent + start, line.text.substr(start)};
      }
      items.push_back(is_next_within(indent) ? block(depth + 1) : Json());
    }
    return items;
  }

  Json map(size_t indent, int depth) {
    Json items = Json::object();
    while (is_next_at(indent)) {
      LineScanner line(lines_[next_++].text);
      const std::optional<std::string> name = line.key();
      if (!name) throw OtherYaml();
      if (line.is_done()) {
        const bool has_block = is_next_within(indent) || (is_next_at(indent) && lines_[next_].is_item());
        items[*name] = has_block ? block(depth + 1) : Json();
      } else {
        items[*name] = line.last_value();
      }
    }
    return items;
  }

  std::vector<YamlLine> lines_;
  size_t next_ = 0;
};

bool has_configs_key(std::string_view text) {
  const auto has = [&](std::string_view form) { return text.find(form) != std::string_view::npos; };
  return has("configs:") || has("configs :") || has("configs\":") || has("configs':");
}

}  // namespace

std::string_view front_matter(std::string_view readme) {
  if (readme.starts_with("\xEF\xBB\xBF")) readme.remove_prefix(3);
  readme = without_blanks(readme);
  const auto is_fence = [&](size_t at) {
    return readme.substr(at).starts_with("---") &&
           without_blanks(readme.substr(at, readme.find('\n', at) - at)) == "---";
  };
  if (!is_fence(0)) return "";
  for (size_t end = readme.find('\n'); end != std::string_view::npos; end = readme.find('\n', end + 1)) {
    if (is_fence(end + 1)) return readme.substr(3, end - 3);
  }
  return "";
}

std::optional<Json> configs_in_yaml(std::string_view yaml) try {
  const std::vector<std::string> texts = split_at(yaml, '\n');
  std::vector<YamlLine> lines;
  bool is_in_configs = false;
  for (const std::string_view text : texts) {
    if (LineScanner(text).is_done()) continue;
    const size_t indent = text.find_first_not_of(' ');
    const YamlLine line{indent, text.substr(indent, text.find_last_not_of(" \t\r") + 1 - indent)};
    if (indent == 0 && !line.is_item()) is_in_configs = LineScanner(line.text).key() == "configs";
    if (is_in_configs) lines.push_back(line);
  }
  if (!lines.empty()) return std::optional<Json>(std::in_place, BlockReader(lines).whole()["configs"]);
  expect_yaml(!has_configs_key(yaml));
  return std::optional<Json>(std::in_place);
} catch (const OtherYaml&) {
  return std::nullopt;
}

}  // namespace shoal
